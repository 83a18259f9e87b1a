"""Finds out whether all ranks of a call pass device memory, which lets MPI run it.

A rank with host memory knows of no question, and may even have left the call. So the others hold
a barrier among themselves, on a queue of its own. Either that ends, or one of its ranks is found
to have started the call here.
"""

from typing import Any

from hccl_mpi.arguments.invocation import Invocation
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.native.elements import ON_DEVICE
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.journals import Journal
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import Collective

_FIRST_SERIAL = 1 << 62  # Beyond those of all other children.
SECONDS_BETWEEN_QUERIES = 0.01


class _OnDevice:
    """A call with this buffer goes to MPI, so all that runs here of it is a barrier."""

    __cuda_array_interface__: Any = None


def all_are_on_devices(session: Session) -> bool:
    """For a blocking call in which this rank is. A no stands for good, so it is waited for once."""
    recovery.check_ready(session)
    if session.stages_device_memory:
        return False
    call = lib.hccl_comm_status(session.comm).submitted + 1
    vote = session.make_queue(_FIRST_SERIAL + call)
    barrier = entry.bind(vote, None, None, 0, *Invocation(Collective.BCAST, None, _OnDevice()))
    entry.launch((barrier,))
    while not barrier.wait_at_most(SECONDS_BETWEEN_QUERIES):
        if _has_dissenter(session, vote, call):
            lib.hccl_comm_fail(vote.comm)
            session.stages_device_memory = True
            return False
    barrier.wait()
    return True


def _has_dissenter(session: Session, vote: Session, call: int) -> bool:
    """The answers to these queries are read in a later turn."""
    awaited = ffi.new("bool[]", session.size)
    lib.hccl_list_awaited(vote.comm, awaited)
    watchdog.attend()
    with watchdog.lock:
        journals = session.monitor.stall_detector.survey(session, call, awaited)
    return any(_dissents(each, call) for each in journals)


def _dissents(journal: Journal, call: int) -> bool:
    if journal.started < call:
        return journal.has_left or bool(journal.state)
    return journal.started > call or journal.signature(call).op != ON_DEVICE
