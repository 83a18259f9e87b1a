"""Checks that the buffers, op and root of a call fit together."""

import operator
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi.arguments import ops
from hccl_mpi.arguments.buffer_spec import (
    BufferSpec,
    counted_blocks,
    cut,
    even_blocks,
    is_in_place,
    read_counts,
    typed_blocks,
)
from hccl_mpi.errors import BadBuffer, BadType, BadValue
from hccl_mpi.native import entry
from hccl_mpi.native.elements import (
    BYTE,
    DATETIME,
    MAXLOC,
    MINLOC,
    NO_OP,
    ORDERED_USER_OP,
    PACKED,
    USER_OP,
    Element,
)
from hccl_mpi.schedule.collectives import (
    REDUCE_SCATTERS,
    REDUCING,
    SINGLE_BLOCK,
    Collective,
    Neighborhood,
)

C = Collective
SCATTERS = (C.SCATTER, C.SCATTERV)
GATHERS = (C.REDUCE, C.GATHER, C.GATHERV)


class Invocation(NamedTuple):
    """A call as the user made it. Bcast's one buffer is `recvbuf`."""

    collective: Collective | Neighborhood
    sendbuf: Any = None
    recvbuf: Any = None
    recvcounts: Any = None
    op: Any = MPI.SUM
    root: Any = 0
    typed: bool = False  # Each block has a datatype, as in Alltoallw.


@dataclass
class CheckedCall:
    """A buffer that this rank does not use is None. In place, the one buffer is both of them.

    The last four fields are those of `hccl_arguments`.
    """

    collective: Collective | Neighborhood
    root: int
    op: int
    input: BufferSpec | None = None
    output: BufferSpec | None = None
    input_meets_output: bool = False
    operand_bytes: int = 0
    user_op: MPI.Op | None = None
    user_datatype: Any = None

    @property
    def in_place(self) -> bool:
        return self.collective is C.BCAST or (self.input is self.output is not None)

    def element(self, spec: BufferSpec) -> Element:
        """As the signature has it: all single bytes move alike."""
        if self.op in (MINLOC, MAXLOC):
            return ops.pair_element(spec, self.op)
        is_raw = spec.element.size == 1 or isinstance(self.collective, Neighborhood)
        return BYTE if is_raw and self.op == NO_OP and spec.element != PACKED else spec.element


def check_root(root: Any, size: int) -> int:
    try:
        number = operator.index(root)
    except TypeError:
        raise BadType(f"root is {root!r:.80}, expected an integer") from None
    if not 0 <= number < size:
        raise BadValue(f"root is {number}, expected 0 to {size - 1}", error_class=MPI.ERR_ROOT)
    return number


def check_call(call: Invocation, rank: int, size: int) -> CheckedCall:
    """Raises Fallback for what only MPI can run."""
    collective = call.collective
    root = check_root(call.root, size)
    op = ops.read_op(call.op) if collective in REDUCING else NO_OP
    checked = CheckedCall(collective, root, op)
    if collective is not C.BARRIER:
        checked.input, checked.output = read_buffers(call, rank == root, size)
        if collective in REDUCING & SINGLE_BLOCK and _are_one_buffer(checked.input, checked.output):
            checked.input = checked.output  # As in mpi4py 4.2.
        if checked.input and checked.output and not checked.in_place:
            _check_pair(checked, checked.input, checked.output, rank)
        if op != NO_OP:
            _check_reduction(checked, call.op)
        if checked.output and collective not in SCATTERS:
            _check_blocks_apart(checked.output)
    if collective is C.EXSCAN and rank == 0:
        checked.output = checked.input if checked.in_place else None
    return checked


def _are_one_buffer(sent: BufferSpec | None, received: BufferSpec | None) -> bool:
    return bool(
        sent
        and received
        and sent.memory.owner is received.memory.owner
        and (sent.unit, sent.units, sent.start) == (received.unit, received.units, received.start)
    )


def _check_reduction(call: CheckedCall, op: MPI.Op) -> None:
    operand = call.input
    assert operand is not None
    if call.op in (USER_OP, ORDERED_USER_OP):
        call.user_op, call.user_datatype = op, ops.user_datatype(operand)
        return
    call.operand_bytes = call.element(operand).size
    if call.op not in (MINLOC, MAXLOC):
        for spec in filter(None, (operand, call.output)):
            ops.check_kernel(spec, call.op)


def read_buffers(
    call: Invocation, is_root: bool, size: int
) -> tuple[BufferSpec | None, BufferSpec | None]:
    """The input and the output."""
    collective = call.collective
    if collective is C.BCAST:
        spec = even_blocks("buf", call.recvbuf, writable=not is_root)
        return (spec, None) if is_root else (None, spec)

    def one_block(name: str, given: Any, writable: bool) -> BufferSpec:
        return even_blocks(name, given, writable)

    def all_blocks(name: str, given: Any, writable: bool) -> BufferSpec:
        if call.typed:
            return typed_blocks(name, given, writable, size)
        if collective is C.REDUCE_SCATTER:
            return _cut(even_blocks(name, given, writable), call.recvcounts, size)
        if collective in (C.SCATTERV, C.GATHERV, C.ALLGATHERV, C.ALLTOALLV):
            return counted_blocks(name, given, writable, size)
        return even_blocks(name, given, writable, 1 if collective in SINGLE_BLOCK else size)

    gathers = collective in (C.GATHER, C.GATHERV, C.ALLGATHER, C.ALLGATHERV)
    scatters = collective in SCATTERS + REDUCE_SCATTERS
    read_input: Callable[[str, Any, bool], BufferSpec] = one_block if gathers else all_blocks
    read_output: Callable[[str, Any, bool], BufferSpec] = one_block if scatters else all_blocks
    if collective in SCATTERS and not is_root:
        return None, read_output("recvbuf", call.recvbuf, True)
    if collective in GATHERS and not is_root:
        return read_input("sendbuf", call.sendbuf, False), None
    if collective in SCATTERS and is_in_place(call.recvbuf):
        return (whole := all_blocks("sendbuf", call.sendbuf, False)), whole
    if collective not in SCATTERS and is_in_place(call.sendbuf):
        return (whole := all_blocks("recvbuf", call.recvbuf, True)), whole
    return read_input("sendbuf", call.sendbuf, False), read_output("recvbuf", call.recvbuf, True)


def _cut(spec: BufferSpec, recvcounts: Any, size: int) -> BufferSpec:
    counts = read_counts("recvcounts", recvcounts, size)
    if sum(counts) != spec.units:
        raise BadValue(
            f"{spec.name} has {spec.units} elements, expected {sum(counts)}, the sum of recvcounts"
        )
    return cut(spec, counts)


def _check_pair(call: CheckedCall, sent: BufferSpec, received: BufferSpec, rank: int) -> None:
    ours, theirs = call.element(sent), call.element(received)
    either_is_raw = call.collective not in REDUCING and not {BYTE, PACKED}.isdisjoint(
        (ours, theirs)
    )
    differ = ours != theirs or (ours == DATETIME and sent.dtype_name != received.dtype_name)
    if differ and not either_is_raw and sent.total and received.total:
        raise BadValue(
            f"recvbuf has dtype {received.dtype_name}, expected sendbuf's {sent.dtype_name}",
            error_class=MPI.ERR_TYPE,
        )
    if sent.length_of(rank) != received.length_of(rank):
        size, what = (ours.size, "elements") if ours == theirs else (1, "bytes")
        block = " for this rank" if max(sent.blocks, received.blocks) > 1 else ""
        raise BadValue(
            f"recvbuf has {received.length_of(rank) // size} {what}{block}, "
            f"expected {sent.length_of(rank) // size} as in sendbuf",
            error_class=MPI.ERR_COUNT,
        )
    if _overlap(sent.spans(), received.spans()):
        raise BadBuffer("sendbuf overlaps recvbuf, expected separate memory or MPI.IN_PLACE")
    call.input_meets_output = sent.interleaves(received)
    _warn_of_mixed_order(sent, received)


def _overlap(first: list[tuple[int, int]], second: list[tuple[int, int]]) -> bool:
    ends = [0, 0]
    tagged = [(*span, which) for which, spans in enumerate((first, second)) for span in spans]
    for start, end, which in sorted(tagged):
        if start < ends[1 - which]:
            return True
        ends[which] = max(ends[which], end)
    return False


def _check_blocks_apart(spec: BufferSpec) -> None:
    if any(start < end for (_, end), (start, _) in pairwise(sorted(spec.spans()))):
        raise BadBuffer(
            f"{spec.name} has overlapping blocks, expected displacements that part them"
        )


_warned_of_order = False


def _warn_of_mixed_order(sent: BufferSpec, received: BufferSpec) -> None:
    global _warned_of_order
    first, second = sent.memory.array, received.memory.array
    if _warned_of_order or first is None or second is None:
        return
    if first.shape == second.shape and first.flags.fnc != second.flags.fnc:
        _warned_of_order = True
        entry.accept_mixed_order()
        warnings.warn(
            "one of sendbuf and recvbuf is in Fortran order and the other is not; as in mpi4py, "
            "elements pair up in memory order, so the result is not at the same indices",
            stacklevel=_level_of_user(),
        )


def _level_of_user() -> int:
    """The caller's `stacklevel` of the nearest frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("hccl_mpi."):
        level, frame = level + 1, frame.f_back
    return level
