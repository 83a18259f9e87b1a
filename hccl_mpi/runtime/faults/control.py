"""Control messages between the ranks of a communicator. Nothing here waits for a peer."""

import itertools
import marshal
from collections.abc import Iterator
from typing import Any

from mpi4py import MPI

from hccl_mpi.native import lib
from hccl_mpi.runtime.fabric import fabrics
from hccl_mpi.runtime.faults.monitored import Monitored

# (request, tag, body). A long message moves only while its sender calls MPI.
arriving: list[tuple[MPI.Request, int, bytearray]] = []
_serials = itertools.count(1)


def ask(session: Monitored, rank: int, call: int, asks_all: bool = False) -> int:
    """Asks a rank for its journal. Returns the serial that the answer will have."""
    serial = next(_serials)
    lib.hccl_send_query(session.comm, rank, call, serial, asks_all)
    return serial


def notify_others(session: Monitored, *fields: Any) -> None:
    notification = marshal.dumps([session.key, *fields], 2)
    for rank in range(session.size):
        if rank != session.rank:
            lib.hccl_send_notification(session.comm, rank, notification, len(notification))


def collect() -> Iterator[tuple[int, bytearray]]:
    """The (tag, body) of each answer and notification that has arrived."""
    status = MPI.Status()
    for fabric, tag in itertools.product(fabrics, (lib.HCCL_ANSWER, lib.HCCL_NOTIFICATION)):
        while message := fabric.control.Improbe(MPI.ANY_SOURCE, tag, status):
            body = bytearray(status.Get_count())
            arriving.append((message.Irecv(body), tag, body))
    for index in reversed(range(len(arriving))):
        if arriving[index][0].Test():
            yield arriving.pop(index)[1:]
