"""Makes a communicator usable again after an error."""

import time
from collections.abc import Callable

from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis import watch
from hccl_mpi.errors import HcclError
from hccl_mpi.problems import Result
from hccl_mpi.runtime.fabric import traffic_tag
from hccl_mpi.runtime.session import Session


def resume(session: Session, comm: MPI.Intracomm) -> None:
    """Collective. `comm` is the plain communicator: ours cannot be trusted yet."""
    session.suspend()
    _until(session, lambda: not lib.hccl_comm_status(session.comm).busy)
    _meet(session, comm)
    _discard_stale_messages(session, session.exchange_contexts(comm))
    _until(session, lambda: lib.hccl_comm_drained(session.comm))
    _until(session, comm.Ibarrier().Test)
    session.restart()
    _until(session, comm.Ibarrier().Test)


def _until(session: Session, condition: Callable[[], bool]) -> None:
    """Peers that are still in a call need this rank's answers to get out of it."""
    while not condition():
        lib.hccl_progress()
        session.attend()
        time.sleep(0.0005)


def _meet(session: Session, comm: MPI.Intracomm) -> None:
    """Waits for all ranks, however late, unless one of them has ended."""

    def all_have_come() -> bool:
        if (leaver := watch.find_leaver(session)) is not None:
            message = f"cannot resume, because rank {leaver} has ended or freed the communicator"
            raise HcclError(message, Result.REMOTE)
        return barrier.Test()

    barrier = comm.Ibarrier()
    _until(session, all_have_come)


def _discard_stale_messages(session: Session, contexts: list[int]) -> None:
    """Each rank lists the tags that it has used. The list arrives after the messages themselves."""
    members, data = session.setup.members, session.setup.fabric.data
    peers = [rank for rank in range(session.size) if rank != session.rank]
    sends = []
    for peer in peers:
        batches = lib.HCCL_BATCH_UPWARD, lib.HCCL_BATCH_DOWNWARD
        tags = {
            *_recent_tags(session, peer),
            *(traffic_tag(contexts[peer], each) for each in batches),
        }
        sends.append(data.isend(tags, members[peer], traffic_tag(contexts[peer])))
    status = MPI.Status()
    for peer in peers:
        for tag in data.recv(source=members[peer], tag=traffic_tag(contexts[session.rank])):
            while message := data.Improbe(members[peer], tag, status):
                message.Recv(bytearray(status.Get_count()))
    MPI.Request.Waitall(sends)


def _recent_tags(session: Session, peer: int) -> list[int]:
    tags = ffi.new("int[]", lib.hccl_comm_recent_tags(session.comm, peer, ffi.NULL, 0))
    lib.hccl_comm_recent_tags(session.comm, peer, tags, len(tags))
    return list(tags)
