"""Makes a communicator usable again after an error."""

import time
from collections.abc import Callable

from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis import watch
from hccl_mpi.runtime import lifetime
from hccl_mpi.runtime.fabric import SideKind
from hccl_mpi.runtime.session import Session


def resume(session: Session, comm: MPI.Intracomm) -> None:
    """Collective. `comm` is the plain communicator: ours cannot be trusted yet."""
    lib.hccl_comm_suspend(session.comm)
    _until(lambda: not lib.hccl_comm_status(session.comm).busy)
    _until(comm.Ibarrier().Test)
    _discard_stale_messages(session)
    _until(lambda: lib.hccl_comm_drained(session.comm))
    _until(comm.Ibarrier().Test)
    with watch.lock:
        session.key += 1  # So that notices about the old error find no one.
        lib.hccl_comm_reset(session.comm, session.key)
        session.verdict, session.verdict_was_raised = None, False
        watch.enrol(session)
    session.kept.clear()
    session.launched.clear()
    lifetime.failed_sessions.discard(session)
    _until(comm.Ibarrier().Test)


def _until(condition: Callable[[], bool]) -> None:
    """Peers that are still in a call need this rank's answers to get out of it."""
    while not condition():
        lib.hccl_advance()
        watch.attend()
        time.sleep(0.0005)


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
