"""Checks that the buffers, op and root of a call fit together."""

import operator
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi import elements
from hccl_mpi._native import lib
from hccl_mpi.arguments.memory import HandOver
from hccl_mpi.arguments.sides import (
    Side,
    counted_side,
    even_side,
    is_in_place,
    read_counts,
    typed_side,
)
from hccl_mpi.elements import BYTE, DATETIME, KERNEL_OPS, KERNEL_TYPES, Element
from hccl_mpi.errors import BadBuffer, BadOp, BadType, BadValue
from hccl_mpi.schedule.collectives import REDUCE_SCATTERS, REDUCING, SINGLE_BLOCK, Collective

C = Collective
NO_OP: int = lib.HCCL_NO_OP
SCATTERS = (C.SCATTER, C.SCATTERV)
GATHERS = (C.REDUCE, C.GATHER, C.GATHERV)
_OPS = {getattr(MPI, name).handle: code for code, name in enumerate(KERNEL_OPS)}
_LOCATING_OPS = {MPI.MINLOC.handle: elements.MINLOC, MPI.MAXLOC.handle: elements.MAXLOC}


class Invocation(NamedTuple):
    """A call as the user made it. Bcast's one buffer is `recvbuf`."""

    collective: Collective
    sendbuf: Any = None
    recvbuf: Any = None
    recvcounts: Any = None
    op: Any = MPI.SUM
    root: Any = 0


class TypedBlocks(NamedTuple):
    """Marks a specification as Alltoallw's."""

    specification: Any


@dataclass
class CheckedCall:
    """A side that this rank does not use is None. In place, the one buffer is both sides."""

    collective: Collective
    root: int
    op: int
    input: Side | None = None
    output: Side | None = None

    @property
    def in_place(self) -> bool:
        return self.collective is C.BCAST or (self.input is self.output is not None)

    def element(self, side: Side) -> Element:
        """As the signature has it: all single bytes move alike."""
        return BYTE if side.element.size == 1 and self.collective not in REDUCING else side.element


def check_root(root: Any, size: int) -> int:
    try:
        number = operator.index(root)
    except TypeError:
        raise BadType(f"root is {root!r:.80}, expected an integer") from None
    if not 0 <= number < size:
        raise BadValue(f"root is {number}, expected 0 to {size - 1}", error_class=MPI.ERR_ROOT)
    return number


def check_call(call: Invocation, rank: int, size: int) -> CheckedCall:
    """Raises HandOver for what only MPI can run."""
    collective = call.collective
    root = check_root(call.root, size)
    checked = CheckedCall(collective, root, _op(call.op) if collective in REDUCING else NO_OP)
    if collective is C.BCAST:
        side = even_side("buf", call.recvbuf, writable=rank != root)
        checked.input, checked.output = (side, None) if rank == root else (None, side)
    elif collective is not C.BARRIER:
        checked.input, checked.output = _sides(call, rank == root, size)
        if checked.input and checked.output and not checked.in_place:
            _check_pair(checked, checked.input, checked.output, rank)
        for used in filter(None, (checked.input, checked.output)) if collective in REDUCING else ():
            _check_reducible(used, checked.op)
        if checked.output and collective not in SCATTERS:
            _check_blocks_apart(checked.output)
    if collective is C.EXSCAN and rank == 0:
        checked.output = checked.input if checked.in_place else None
    return checked


def _op(op: Any) -> int:
    if not isinstance(op, MPI.Op):
        raise BadType(
            f"op is {op!r:.80}, expected an MPI.Op such as MPI.SUM", error_class=MPI.ERR_OP
        )
    if op.handle in _OPS:
        return _OPS[op.handle]
    if op.handle in _LOCATING_OPS:
        raise HandOver("MINLOC or MAXLOC", _LOCATING_OPS[op.handle])
    for name in "OP_NULL", "REPLACE", "NO_OP":
        if op == getattr(MPI, name):
            raise BadOp(f"op is MPI.{name}, expected one that reduces")
    raise HandOver("user-defined op", elements.USER_OP)


def _sides(call: Invocation, is_root: bool, size: int) -> tuple[Side | None, Side | None]:
    collective = call.collective

    def one_block(name: str, given: Any, writable: bool) -> Side:
        return even_side(name, given, writable)

    def all_blocks(name: str, given: Any, writable: bool) -> Side:
        if isinstance(given, TypedBlocks):
            return typed_side(name, given.specification, writable, size)
        if collective is C.REDUCE_SCATTER:
            return _cut(even_side(name, given, writable), call.recvcounts, size)
        if collective in (C.SCATTERV, C.GATHERV, C.ALLGATHERV, C.ALLTOALLV):
            return counted_side(name, given, writable, size)
        return even_side(name, given, writable, 1 if collective in SINGLE_BLOCK else size)

    gathers = collective in (C.GATHER, C.GATHERV, C.ALLGATHER, C.ALLGATHERV)
    scatters = collective in SCATTERS + REDUCE_SCATTERS
    read_input: Callable[[str, Any, bool], Side] = one_block if gathers else all_blocks
    read_output: Callable[[str, Any, bool], Side] = one_block if scatters else all_blocks
    if collective in SCATTERS and not is_root:
        return None, read_output("recvbuf", call.recvbuf, True)
    if collective in GATHERS and not is_root:
        return read_input("sendbuf", call.sendbuf, False), None
    if collective in SCATTERS and is_in_place(call.recvbuf):
        return (whole := all_blocks("sendbuf", call.sendbuf, False)), whole
    if collective not in SCATTERS and is_in_place(call.sendbuf):
        return (whole := all_blocks("recvbuf", call.recvbuf, True)), whole
    return read_input("sendbuf", call.sendbuf, False), read_output("recvbuf", call.recvbuf, True)


def _cut(side: Side, recvcounts: Any, size: int) -> Side:
    counts = read_counts("recvcounts", recvcounts, size)
    if sum(counts) != side.units:
        raise BadValue(
            f"{side.name} has {side.units} elements, expected {sum(counts)}, the sum of recvcounts"
        )
    lengths = [count * side.length // max(1, side.units) for count in counts]
    offsets = list(accumulate(lengths[:-1], initial=0))
    return replace(side, lengths=lengths, offsets=offsets, blocks=size)


def _check_pair(call: CheckedCall, sent: Side, received: Side, rank: int) -> None:
    ours, theirs = call.element(sent), call.element(received)
    either_is_raw = call.collective not in REDUCING and BYTE in (ours, theirs)
    differ = ours != theirs or (ours == DATETIME and _dtype_name(sent) != _dtype_name(received))
    if differ and not either_is_raw and sent.total and received.total:
        raise BadValue(
            f"recvbuf has dtype {_dtype_name(received)}, expected sendbuf's {_dtype_name(sent)}",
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
    _warn_of_mixed_order(sent, received)


def _dtype_name(side: Side) -> str:
    array = side.memory.array
    return str(array.dtype) if side.element == DATETIME and array is not None else side.element.name


def _overlap(first: list[tuple[int, int]], second: list[tuple[int, int]]) -> bool:
    ends = [0, 0]
    tagged = [(*span, which) for which, spans in enumerate((first, second)) for span in spans]
    for start, end, which in sorted(tagged):
        if start < ends[1 - which]:
            return True
        ends[which] = max(ends[which], end)
    return False


def _check_blocks_apart(side: Side) -> None:
    if any(start < end for (_, end), (start, _) in pairwise(sorted(side.spans()))):
        raise BadBuffer(
            f"{side.name} has overlapping blocks, expected displacements that part them"
        )


_warned_of_order = False


def _warn_of_mixed_order(sent: Side, received: Side) -> None:
    global _warned_of_order
    first, second = sent.memory.array, received.memory.array
    if _warned_of_order or first is None or second is None:
        return
    if first.shape == second.shape and first.flags.fnc != second.flags.fnc:
        _warned_of_order = True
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


def _check_reducible(side: Side, op: int) -> None:
    stored = side.memory.unit.element if side.memory.unit else side.element
    element = stored if stored.is_swapped else side.element  # Whatever datatype was named.
    code = element.code
    if code in elements.EXTENDED_PRECISION:
        raise HandOver("long double", op, side.total // side.element.size, code)
    if side.total and not (code < len(KERNEL_TYPES) and lib.hccl_find_kernel(code, op)):
        able = [
            name
            for number, name in enumerate(KERNEL_OPS)
            if code < len(KERNEL_TYPES) and lib.hccl_find_kernel(code, number)
        ]
        advice = f"one of {', '.join(able)}" if able else "numbers in this machine's byte order"
        name = _dtype_name(side) if element == DATETIME else element.name
        raise BadOp(
            f"op is {KERNEL_OPS[op]}, which {side.name}'s dtype {name} lacks; expected {advice}"
        )
