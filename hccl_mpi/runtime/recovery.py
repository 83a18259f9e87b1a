"""Makes a communicator usable again after an error."""

import time
from collections.abc import Callable

from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis import watch
from hccl_mpi.errors import HcclError
from hccl_mpi.problems import Result
from hccl_mpi.runtime.fabric import SideKind
from hccl_mpi.runtime.session import Session


def resume(session: Session, comm: MPI.Intracomm) -> None:
    """Collective. `comm` is the plain communicator: ours cannot be trusted yet."""
    session.suspend()
    _until(session, lambda: not lib.hccl_comm_status(session.comm).busy)
    _meet(session, comm)
    _discard_stale_messages(session)
    _until(session, lambda: lib.hccl_comm_drained(session.comm))
    _until(session, comm.Ibarrier().Test)
    session.restart()
    _until(session, comm.Ibarrier().Test)


def _until(session: Session, condition: Callable[[], bool]) -> None:
    """Peers that are still in a call need this rank's answers to get out of it."""
    while not condition():
        lib.hccl_advance()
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


def _discard_stale_messages(session: Session) -> None:
    """Each rank lists the tags that it has used. The list arrives after the messages themselves."""
    wiring, fabric = session.wiring, session.wiring.fabric
    peers = [rank for rank in range(session.size) if rank != session.rank]
    room = ffi.new("int[]", lib.HCCL_JOURNAL_LENGTH * lib.HCCL_MAX_LANES)
    sends = []
    for peer in peers:
        tags = ffi.unpack(room, lib.hccl_comm_recent_tags(session.comm, peer, room))
        tags += [fabric.side_tag(wiring.contexts[peer], kind) for kind in SideKind if kind]
        side_tag = fabric.side_tag(wiring.contexts[peer], SideKind.HOUSEKEEPING)
        sends.append(fabric.data.isend(set(tags), wiring.members[peer], side_tag))
    status = MPI.Status()
    for peer in peers:
        source = wiring.members[peer]
        own_tag = fabric.side_tag(wiring.contexts[session.rank], SideKind.HOUSEKEEPING)
        for tag in fabric.data.recv(source=source, tag=own_tag):
            while message := fabric.data.Improbe(source, tag, status):
                message.Recv(bytearray(status.Get_count()))
    MPI.Request.Waitall(sends)
