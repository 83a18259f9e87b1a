"""Checks a batch of sends and receives. csrc/core/batch.c runs it."""

from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi.api.payloads import check_peer, host_buffer, read_pairs
from hccl_mpi.arguments.binding import describe_blocks
from hccl_mpi.arguments.buffer_spec import BufferSpec
from hccl_mpi.errors import BadValue, MismatchError
from hccl_mpi.native import BoundCall, entry, ffi
from hccl_mpi.native.elements import NO_OP, types_match
from hccl_mpi.runtime.faults.transfers import End, describe_disagreement
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import Batch


class _Item(NamedTuple):
    spec: BufferSpec
    peer: int
    number: int
    sending: bool

    def end(self, rank: int) -> End:
        return End(rank, self.spec.length, self.spec.element.code if self.spec.length else 0)


def bind_batch(session: Session, name: Batch, sends: Any, receives: Any) -> BoundCall:
    bound: BoundCall | None = entry.bind_batch(session, name, sends, receives)
    return bound or _bind_checked(session, name, sends, receives)


def _bind_checked(session: Session, name: Batch, sends: Any, receives: Any) -> BoundCall:
    items = _read("sends", sends, session.size) + _read("receives", receives, session.size)
    _check_overlaps(items)
    _check_own_items(name, items, session.rank)
    received = [each.spec for each in items if not each.sending]
    owners: list[Any] = []
    rows = [
        (
            *(describe_blocks(spec, owners), peer, number, spec.element.code, sending),
            sending and any(spec.interleaves(other) for other in received),
        )
        for spec, peer, number, sending in items
    ]
    fields = {
        "signature": {"collective": name, "op": NO_OP},
        "items": ffi.new("hccl_batch_item[]", rows),
        "item_count": len(rows),
        "bytes": sum(each.spec.length for each in items),
    }
    arguments = ffi.buffer(ffi.new("hccl_arguments *", fields))
    bound: BoundCall = entry.bind_checked(session, None, arguments, (fields, owners))
    return bound


def _read(name: str, given: Any, size: int) -> list[_Item]:
    sending, items = name == "sends", []
    for number, (label, buffer, peer) in enumerate(read_pairs(name, given, "rank")):
        if peer != MPI.PROC_NULL:
            check_peer(label, peer, size)
            items.append(_Item(host_buffer(label, buffer, not sending), peer, number, sending))
    return items


def _check_overlaps(items: list[_Item]) -> None:
    """Only sends may share memory."""
    furthest = {True: (0, ""), False: (0, "")}  # Of the sends so far, and of the receives.
    spans = [(span, each.spec.name, each.sending) for each in items for span in each.spec.spans()]
    for (start, stop), name, sending in sorted(spans, key=lambda each: each[0][0]):
        end, other = furthest[False] if sending else max(furthest.values())
        if start < end:
            raise BadValue(f"{name} overlaps {other}, expected separate memory")
        furthest[sending] = max(furthest[sending], (stop, name))


def _check_own_items(name: Batch, items: list[_Item], rank: int) -> None:
    sends = [each for each in items if each.peer == rank and each.sending]
    receives = [each for each in items if each.peer == rank and not each.sending]
    if len(sends) != len(receives):
        raise BadValue(
            f"rank {rank} lists {len(sends)} sends to itself and {len(receives)} receives from "
            "itself, expected as many of each"
        )
    for send, receive in zip(sends, receives, strict=True):
        ends = send.end(rank), receive.end(rank)
        if ends[0].nbytes != ends[1].nbytes or not types_match(ends[0].dtype, ends[1].dtype):
            raise MismatchError(describe_disagreement(name, *ends, True, send.number))
