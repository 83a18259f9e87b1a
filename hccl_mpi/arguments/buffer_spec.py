"""Turns one buffer specification, such as `[array, counts, displacements, type]`, into blocks."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.datatypes import Unit, unit_of_datatype
from hccl_mpi.arguments.memory import Memory, find_memory
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.native import ffi
from hccl_mpi.native.elements import BYTE, DATETIME, Element

_ONE_BYTE = Unit.dense(BYTE, 1)


class _Run(NamedTuple):
    """So many units, from this offset in bytes."""

    offset: int
    units: int
    unit: Unit

    @property
    def reach(self) -> range:
        last, touched = (self.units - 1) * self.unit.extent, self.unit.reach
        start = self.offset + min(0, last) + touched.start
        return range(start, self.offset + max(0, last) + touched.stop)


@dataclass
class BufferSpec:
    """The input or the output of a call, in bytes. Even blocks have no `lengths`, and the offset
    and layout of the first stand for all."""

    name: str
    memory: Memory
    unit: Unit
    blocks: int = 1
    units: int = 0  # In each even block.
    start: int = 0  # The displacement of the first even block.
    lengths: list[int] | None = None
    offsets: list[int] = field(default_factory=list)
    layouts: list[Any] = field(default_factory=list)  # Null for a block that is one run.
    runs: list[_Run] = field(default_factory=list)  # Those with data. They own the layouts.

    @property
    def element(self) -> Element:
        return self.unit.element

    @property
    def dtype_name(self) -> str:
        if self.element == DATETIME and self.memory.array is not None:
            return str(self.memory.array.dtype)
        return self.element.name

    @property
    def length(self) -> int:
        return self.units * self.unit.size

    @property
    def stride(self) -> int:
        return self.units * self.unit.extent

    def length_of(self, block: int) -> int:
        return self.length if self.lengths is None else self.lengths[block]

    @property
    def longest(self) -> int:
        return self.length if self.lengths is None else max(self.lengths)

    @property
    def total(self) -> int:
        return self.length * self.blocks if self.lengths is None else sum(self.lengths)

    @property
    def has_gaps(self) -> bool:
        """Inside any block."""
        return bool(self.memory.layout or any(self.layouts))

    @property
    def _is_sparse(self) -> bool:
        return self.has_gaps or (self.blocks > 1 and self.stride != self.length)

    def spans(self) -> list[tuple[int, int]]:
        """The start and end of each stretch of memory in use; none if it has gaps."""
        stretches = (
            [] if self._is_sparse else [self.memory.addresses_of(run.reach) for run in self.runs]
        )
        return [(each.start, each.stop) for each in stretches]

    def interleaves(self, other: "BufferSpec") -> bool:
        """Whether they might overlap in a way that `spans` does not show."""
        if not (self.runs and other.runs and (self._is_sparse or other._is_sparse)):
            return False
        own, theirs = self._addresses(), other._addresses()
        return max(own.start, theirs.start) < min(own.stop, theirs.stop)

    def _addresses(self) -> range:
        reaches = [run.reach for run in self.runs]
        start, stop = min(each.start for each in reaches), max(each.stop for each in reaches)
        return self.memory.addresses_of(range(start, stop))


def is_in_place(specification: Any) -> bool:
    if isinstance(specification, list | tuple) and specification:  # As C programs pass it.
        return specification[0] is MPI.IN_PLACE
    return specification is None or specification is MPI.IN_PLACE


def even_blocks(
    name: str, specification: Any, writable: bool, blocks: int = 1, beyond_view: bool = False
) -> BufferSpec:
    owner, count, displacement, given_type = _split(name, specification, (tuple, list))
    memory = find_memory(name, owner, writable)
    unit = _unit(name, memory, given_type)
    offset = 0 if displacement is None else _size(name, "displacement", displacement) * unit.extent
    if count is None:
        count = _units_in(name, memory, offset, unit, blocks) // blocks
    count = _size(name, "count", count)
    spec = BufferSpec(name, memory, unit, blocks, count, offset)
    _add_block(spec, _Run(offset, count, unit))
    _cover(spec, _Run(offset, count * blocks, unit), beyond_view)
    return spec


def cut(spec: BufferSpec, counts: list[int]) -> BufferSpec:
    """Makes blocks with these counts of a buffer of one block."""
    starts = accumulate(counts[:-1], initial=0)
    runs = [
        _Run(spec.start + start * spec.unit.extent, count, spec.unit)
        for start, count in zip(starts, counts, strict=True)
    ]
    return _tabled(BufferSpec(spec.name, spec.memory, spec.unit), runs, None)


def counted_blocks(
    name: str, specification: Any, writable: bool, blocks: int, peers: Sequence[int] | None = None
) -> BufferSpec:
    """`peers` are those of a neighbourhood collective. A negative one's block is empty."""
    owner, counts, displacements, given_type = _split(name, specification, (tuple,))
    memory = find_memory(name, owner, writable)
    unit = _unit(name, memory, given_type)
    if counts is None:
        share, extra = divmod(_units_in(name, memory, 0, unit, 1), blocks)
        counts = [share + (block < extra) for block in range(blocks)]
    counts = read_counts(name, [counts] * blocks if _is_scalar(counts) else counts, blocks)
    if displacements is None:
        displacements = list(accumulate(counts[:-1], initial=0))
    elif _is_scalar(displacements):
        displacements = [block * displacements for block in range(blocks)]
    displacements = _integers(name, "displacements", displacements, blocks)
    runs = [
        _Run(displacement * unit.extent, count, unit)
        for displacement, count in zip(displacements, counts, strict=True)
    ]
    return _tabled(BufferSpec(name, memory, unit), runs, peers)


def typed_blocks(
    name: str, specification: Any, writable: bool, blocks: int, peers: Sequence[int] | None = None
) -> BufferSpec:
    """Alltoallw's form: a datatype for each block, and displacements in bytes."""
    match specification:
        case [owner, datatypes]:
            counts = displacements = None
        case [owner, [counts, displacements], datatypes] | [
            owner,
            counts,
            displacements,
            datatypes,
        ]:
            pass
        case _:
            raise BadValue(f"{name} must be [buffer, counts, displacements, datatypes]")
    if counts is None and displacements is None:
        counts, displacements = [1] * blocks, [0] * blocks
    elif counts is None or displacements is None:
        raise BadValue(f"{name} has only one of counts and displacements, expected both or neither")
    if not isinstance(datatypes, Sequence) or len(datatypes) != blocks:
        raise BadValue(f"{name} must have {blocks} datatypes, one for each rank")
    counts = read_counts(name, counts, blocks)
    offsets = _integers(name, "displacements", displacements, blocks)
    runs = []
    for block, (offset, count) in enumerate(zip(offsets, counts, strict=True)):
        is_used = count and not (peers and peers[block] < 0)
        unit = unit_of_datatype(name, datatypes[block]) if is_used else _ONE_BYTE
        runs.append(_Run(offset, count, unit))
    return _tabled(BufferSpec(name, find_memory(name, owner, writable), _ONE_BYTE), runs, peers)


def read_counts(name: str, given: Any, blocks: int) -> list[int]:
    counts = _integers(name, "counts", given, blocks)
    _size(name, "count", min(counts))
    return counts


def _split(name: str, specification: Any, pair_types: tuple[type, ...]) -> tuple[Any, ...]:
    """(buffer, counts, displacements, datatype), with None for what is left out."""
    if is_in_place(specification):
        given = "None" if specification is None else "MPI.IN_PLACE"
        raise BadType(f"{name} is {given}, expected a buffer on this rank")
    if not isinstance(specification, list | tuple):
        return specification, None, None, None
    if not 2 <= len(specification) <= 4:
        raise BadValue(
            f"{name} is a list of {len(specification)} items, expected an array or "
            "[buffer, count, displacement, datatype] with 2 to 4 of them"
        )
    if len(specification) == 4:
        return tuple(specification)
    owner, counts, datatype = (*specification, None)[:3]
    if len(specification) == 2 and isinstance(counts, MPI.Datatype | str):
        return owner, None, None, counts
    if not isinstance(counts, pair_types):
        return owner, counts, None, datatype
    pair: Any = counts
    if len(pair) != 2:
        raise BadValue(f"{name} has {len(pair)} items where (counts, displacements) was expected")
    return owner, *pair, datatype


def _unit(name: str, memory: Memory, given: Any) -> Unit:
    if given is not None:
        return unit_of_datatype(name, given)
    if memory.unit is None:
        raise BadType(f"{name} has elements of no known type, expected [buffer, datatype]")
    return memory.unit


def _is_scalar(value: Any) -> bool:
    return hasattr(value, "__index__") and np.ndim(value) == 0


def _size(name: str, what: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise BadType(f"{name} has the {what} {value!r:.80}, expected an integer") from None
    if number < 0:
        raise BadValue(f"{name} has the {what} {number}, expected 0 or more")
    return number


def _integers(name: str, what: str, given: Any, blocks: int) -> list[int]:
    try:
        numbers = [operator.index(number) for number in given]
    except TypeError:
        raise BadType(f"{name} has the {what} {given!r:.80}, expected integers") from None
    if len(numbers) != blocks:
        raise BadValue(f"{name} has {len(numbers)} {what}, expected {blocks}, one for each rank")
    return numbers


def _units_in(name: str, memory: Memory, offset: int, unit: Unit, blocks: int) -> int:
    nbytes = memory.nbytes - offset
    if nbytes == 0:
        return 0
    if nbytes < 0 or unit.extent <= 0 or nbytes % unit.extent:
        raise BadValue(
            f"{name} has {nbytes} bytes, expected a multiple of its datatype's {unit.extent}"
        )
    units = nbytes // unit.extent
    if units % blocks:
        raise BadValue(f"{name} has {units} elements, expected a multiple of the {blocks} ranks")
    return units


def _tabled(spec: BufferSpec, runs: list[_Run], peers: Sequence[int] | None) -> BufferSpec:
    spec.lengths, spec.blocks = [], len(runs)
    for block, run in enumerate(runs):
        if peers and peers[block] < 0:
            run = run._replace(units=0)
        spec.lengths.append(run.units * run.unit.size)
        _add_block(spec, run)
        _cover(spec, run, peers is not None or run.offset < 0)
    return spec


def _add_block(spec: BufferSpec, run: _Run) -> None:
    unit = run.unit
    is_one_run = unit.is_one_run and (run.units == 1 or unit.extent == unit.size)
    is_plain = is_one_run or not run.units * unit.size
    spec.offsets.append(run.offset + (unit.reach.start if is_plain else 0))
    spec.layouts.append(ffi.NULL if is_plain else unit.flattened.layout)


def _cover(spec: BufferSpec, run: _Run, beyond_view: bool) -> None:
    if not run.units * run.unit.size:
        return
    spec.runs.append(run)
    memory, reach = spec.memory, run.reach
    if memory.may_reach(reach, beyond_view or run.unit.is_derived):
        return
    if not memory.has_length:
        raise BadValue(f"{spec.name} has no buffer, but a count of {run.units}")
    raise BadValue(
        f"{spec.name} is too small: it has {memory.nbytes} bytes, "
        f"but a count of {run.units} there needs bytes {reach.start} to {reach.stop}",
        error_class=MPI.ERR_COUNT,
    )
