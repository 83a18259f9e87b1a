"""Finds out whether all ranks of a call pass device memory, which lets MPI run it.

A rank with host memory knows of no question, and may even have left the call. So the others hold
a barrier among themselves, on a queue of its own. Either that ends, or one of its ranks is found
to have started the call here.
"""

from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.native.elements import ON_DEVICE
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.faults.journals import Journal
from hccl_mpi.schedule.collectives import Collective

_FIRST_SERIAL = 1 << 62  # Beyond those of all other children.
SECONDS_BETWEEN_QUERIES = 0.01


def all_are_on_devices(session: Any) -> bool:
    """For a blocking call in which this rank is. A no stands for good, so it is waited for once."""
    session.check_ready()
    if session.stages_device_memory:
        return False
    call = lib.hccl_comm_status(session.comm).submitted + 1
    vote = session.subsession(_FIRST_SERIAL + call)
    barrier = vote.signature_barrier(Collective.BARRIER, 0, ON_DEVICE)
    vote.launch((barrier,))
    while not barrier.wait_at_most(SECONDS_BETWEEN_QUERIES):
        if _has_dissenter(session, vote, call):
            lib.hccl_comm_fail(vote.comm)
            session.subsessions.discard(vote)
            session.stages_device_memory = True
            return False
    barrier.wait()
    return True


def _has_dissenter(session: Any, vote: Any, call: int) -> bool:
    """The answers to these queries are read in a later turn."""
    awaited = ffi.new("bool[]", session.size)
    lib.hccl_list_awaited(vote.comm, awaited)
    watchdog.attend()
    with watchdog.lock:
        journals = session.stall_detector.survey(session, call, awaited)
    return any(_dissents(each, call) for each in journals)


def _dissents(journal: Journal, call: int) -> bool:
    if journal.started < call:
        return journal.has_left or bool(journal.state)
    return journal.started > call or journal.signature(call).op != ON_DEVICE
