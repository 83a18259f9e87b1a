"""Turns one buffer specification, such as `[array, counts, displacements, type]`, into blocks."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.datatypes import Unit, as_datatype, unit_of_datatype
from hccl_mpi.arguments.memory import Memory, find_memory
from hccl_mpi.arguments.packing import OwnedDatatype, Packing, pack_units
from hccl_mpi.elements import BYTE, Element
from hccl_mpi.errors import BadType, BadValue


@dataclass
class Side:
    """The input or the output of a call, in bytes. Even blocks have no tables."""

    name: str
    memory: Memory
    element: Element
    base: int = 0
    length: int = 0
    blocks: int = 1
    units: int = 0  # In each even block.
    offsets: list[int] | None = None
    lengths: list[int] | None = None
    packings: list[Packing] = field(default_factory=list)  # After those of the memory.
    owners: list[Any] = field(default_factory=list)

    def length_of(self, block: int) -> int:
        return self.length if self.lengths is None else self.lengths[block]

    @property
    def longest(self) -> int:
        return self.length if self.lengths is None else max(self.lengths)

    @property
    def total(self) -> int:
        return self.length * self.blocks if self.lengths is None else sum(self.lengths)

    def spans(self) -> list[tuple[int, int]]:
        """The start and end of each stretch of memory in use."""
        pairs = zip(self.offsets or [0], self.lengths or [self.total], strict=True)
        return [(self.base + start, self.base + start + size) for start, size in pairs if size]


class _Run(NamedTuple):
    """So many units, from this offset in bytes."""

    offset: int
    units: int
    unit: Unit
    datatype: MPI.Datatype | None


def is_in_place(specification: Any) -> bool:
    if isinstance(specification, list | tuple) and specification:  # As C programs pass it.
        return specification[0] is MPI.IN_PLACE
    return specification is None or specification is MPI.IN_PLACE


def even_side(name: str, specification: Any, writable: bool, blocks: int = 1) -> Side:
    owner, count, displacement, given_type = _split(name, specification, (tuple, list))
    memory = find_memory(name, owner, writable)
    unit, datatype = _unit(name, memory, given_type)
    offset = 0 if displacement is None else _size(name, "displacement", displacement) * unit.extent
    if count is None:
        count = _units_in(name, memory, offset, unit, blocks) // blocks
    count = _size(name, "count", count)
    side = Side(name, memory, unit.element, length=count * unit.size, blocks=blocks, units=count)
    (side.base,) = _place(side, [_Run(offset, count * blocks, unit, datatype)])
    return side


def counted_side(name: str, specification: Any, writable: bool, blocks: int) -> Side:
    owner, counts, displacements, given_type = _split(name, specification, (tuple,))
    memory = find_memory(name, owner, writable)
    unit, datatype = _unit(name, memory, given_type)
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
        _Run(displacement * unit.extent, count, unit, datatype)
        for displacement, count in zip(displacements, counts, strict=True)
    ]
    return _tabled(Side(name, memory, unit.element), runs)


def typed_side(name: str, specification: Any, writable: bool, blocks: int) -> Side:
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
    if not isinstance(datatypes, Sequence) or len(datatypes) != blocks:
        raise BadValue(f"{name} must have {blocks} datatypes, one for each rank")
    counts = read_counts(name, counts, blocks)
    offsets = _integers(name, "displacements", displacements, blocks)
    runs = []
    for offset, count, given in zip(offsets, counts, datatypes, strict=True):
        datatype = as_datatype(name, given) if count else MPI.BYTE
        runs.append(_Run(offset, count, unit_of_datatype(datatype), datatype))
    return _tabled(Side(name, find_memory(name, owner, writable), BYTE), runs)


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


def _unit(name: str, memory: Memory, given: Any) -> tuple[Unit, MPI.Datatype | None]:
    if given is not None:
        datatype = as_datatype(name, given)
        return unit_of_datatype(datatype), datatype
    if memory.unit is None:
        raise BadType(f"{name} has elements of no known type, expected [buffer, datatype]")
    return memory.unit, None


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


def _tabled(side: Side, runs: list[_Run]) -> Side:
    side.offsets = _place(side, runs)
    side.lengths = [run.units * run.unit.size for run in runs]
    side.blocks = len(runs)
    return side


def _place(side: Side, runs: list[_Run]) -> list[int]:
    """The address of each run's contiguous bytes: its own, or those of a stand-in."""
    addresses = []
    for run in runs:
        address, nbytes = side.memory.address + run.offset, run.units * run.unit.size
        if nbytes:
            _check_reach(side, run)
        if nbytes and run.datatype is not None and not run.unit.gapless:
            stand_in, layout = np.empty(nbytes, np.uint8), OwnedDatatype(run.datatype.Dup())
            spread, address = address, stand_in.ctypes.data
            side.packings += pack_units(side.name, spread, address, run.units, run.unit, layout)
            side.owners.append(stand_in)
        addresses.append(address)
    return addresses


def _check_reach(side: Side, run: _Run) -> None:
    memory, unit = side.memory, run.unit
    if memory.owner is None:  # MPI.BOTTOM: the offsets are addresses.
        if run.offset + unit.reach.start <= 0:
            raise BadValue(f"{side.name} has no buffer, but a count of {run.units}")
        return
    last = (run.units - 1) * unit.extent
    start = run.offset + min(0, last) + unit.reach.start
    end = run.offset + max(0, last) + unit.reach.stop
    whole = memory.addresses if unit.gapless else memory.surroundings()
    if memory.address + start < whole.start or memory.address + end > whole.stop:
        raise BadValue(
            f"{side.name} is too small: it has {memory.nbytes} bytes, "
            f"but a count of {run.units} there needs bytes {start} to {end}",
            error_class=MPI.ERR_COUNT,
        )
