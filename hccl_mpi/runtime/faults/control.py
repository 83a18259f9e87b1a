"""Control messages between the ranks of a communicator. Nothing here waits for a peer."""

import itertools
import marshal
from collections.abc import Iterable, Iterator
from typing import Any

from mpi4py import MPI

from hccl_mpi.native import lib
from hccl_mpi.runtime.fabric import Fabric, fabrics
from hccl_mpi.runtime.faults import lost_ranks
from hccl_mpi.runtime.faults.monitored import Monitored

# (request, tag, body). A long message moves only while its sender calls MPI.
arriving: list[tuple[MPI.Request, int, bytearray]] = []
_serials = itertools.count(1)


def ask(session: Monitored, rank: int, call: int, asks_all: bool = False) -> int:
    """Asks a rank for its journal. Returns the serial that the answer will have."""
    serial = next(_serials)
    lost_ranks.note_query(serial, session.family.fabric, session.fabric_ranks[rank])
    lib.hccl_send_query(session.comm, rank, call, serial, asks_all)
    return serial


def lost_among(session: Monitored, ranks: Iterable[int]) -> set[int]:
    """Those whose processes are known to be gone, and which must not be asked."""
    fabric = session.family.fabric
    return {rank for rank in ranks if lost_ranks.is_lost(fabric, session.fabric_ranks[rank])}


def notify_others(session: Monitored, *fields: Any) -> None:
    others = (each for rank, each in enumerate(session.fabric_ranks) if rank != session.rank)
    _notify(session.family.fabric, others, [session.key, *fields])


def notify_job(fabric: Fabric, ranks: Iterable[int], *fields: Any) -> None:
    """Of something that concerns no one communicator."""
    _notify(fabric, ranks, [None, *fields])


def _notify(fabric: Fabric, ranks: Iterable[int], fields: list[Any]) -> None:
    notification = marshal.dumps(fields, 2)
    for rank in ranks:
        if not lost_ranks.is_lost(fabric, rank):
            lib.hccl_send_notification(fabric.transports, rank, notification, len(notification))


def collect() -> Iterator[tuple[int, bytearray]]:
    """The (tag, body) of each answer and notification that has arrived."""
    status = MPI.Status()
    for fabric, tag in itertools.product(fabrics, (lib.HCCL_ANSWER, lib.HCCL_NOTIFICATION)):
        while message := fabric.control.Improbe(MPI.ANY_SOURCE, tag, status):
            body = bytearray(status.Get_count())
            lib.hccl_count_control_bytes(len(body))
            arriving.append((message.Irecv(body), tag, body))
    for index in reversed(range(len(arriving))):
        if arriving[index][0].Test():
            yield arriving.pop(index)[1:]
