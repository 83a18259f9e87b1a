"""What the verifier computes with: sums as symbols, and a rank's memory holding them."""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

from hccl_mpi.formatting import format_ranks
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import (
    PAIR_COUNTS,
    REDUCING,
    SHARED_COUNTS,
    Collective,
    input_blocks,
    output_blocks,
)
from hccl_mpi.schedule.program import Fold, Place, Space

_C = Collective
_Cell = tuple[Space, int]
_UNEVEN = SHARED_COUNTS | PAIR_COUNTS


class CallShape(NamedTuple):
    collective: Collective
    size: int
    root: int = 0
    parts: int = 1
    sources: tuple[int, ...] = ()  # A user's operator: for each rank, the bits of those it sums.
    chains: bool = False  # A sum of several counts as the same as adding them one by one.


class Term(NamedTuple):
    """The sum of one input chunk over some ranks."""

    chunk: int
    ranks: int  # A bit for each.
    tree: int  # Equal for equal orders of summation. Below the size, it is that rank's input.


def _ranks_in(bits: int) -> tuple[int, ...]:
    return tuple(rank for rank in range(bits.bit_length()) if bits >> rank & 1)


def rank_list(bits: int) -> str:
    return format_ranks(_ranks_in(bits))


class Sums:
    """Makes sums, and knows which ones the collective asks for."""

    def __init__(self, shape: CallShape) -> None:
        self.shape = shape
        self._trees: dict[tuple[int, ...], int] = {}

    def sum(self, terms: Sequence[Term]) -> Term:
        if self.shape.collective not in REDUCING:
            raise InputError(f"reduces, but {self.shape.collective.method} has no operation")
        ranks = 0
        for term in terms:
            if term.chunk != terms[0].chunk:
                raise InputError(f"adds chunk {term.chunk} to chunk {terms[0].chunk}")
            if ranks & term.ranks:
                raise InputError(f"counts {rank_list(ranks & term.ranks)} twice")
            ranks |= term.ranks
        return Term(terms[0].chunk, ranks, self._tree(tuple(term.tree for term in terms)))

    def check_outputs(self, outputs: Sequence[dict[int, Term | None]], strict: bool) -> None:
        is_alike = self.shape.collective is _C.ALLREDUCE and not self.shape.sources
        for rank, output in enumerate(outputs):
            for chunk, term in output.items():
                where = f"output chunk {chunk} of rank {rank}"
                source, ranks = self._expected(rank, chunk)
                if term is None:
                    raise InputError(f"{where} is never written")
                if (term.chunk, term.ranks) != (source, ranks):
                    raise InputError(
                        f"{where} holds chunk {term.chunk} of {rank_list(term.ranks)}, "
                        f"expected chunk {source} of {rank_list(ranks)}"
                    )
                if is_alike and term != outputs[0][chunk]:
                    raise InputError(f"{where} is summed in another order than on rank 0")
                if strict and ranks.bit_count() > 1 and term.tree != self._tree(_ranks_in(ranks)):
                    raise InputError(f"{where} is not summed in one pass in rank order")

    def _tree(self, branches: tuple[int, ...]) -> int:
        if self.shape.chains and len(branches) > 2:
            return reduce(lambda total, next_: self._tree((total, next_)), branches)
        return self._trees.setdefault(branches, self.shape.size + len(self._trees))

    def _expected(self, rank: int, chunk: int) -> tuple[int, int]:
        collective, size, root, parts, sources, _ = self.shape
        block, part = divmod(chunk, parts)
        if sources:
            return chunk, sources[rank]
        if collective in (_C.SCAN, _C.EXSCAN):
            return chunk, (1 << rank + (collective is _C.SCAN)) - 1
        if collective in REDUCING:
            return chunk, (1 << size) - 1
        if collective in (_C.BCAST, _C.SCATTER, _C.SCATTERV):
            return chunk, 1 << root
        if collective in (_C.ALLTOALL, _C.ALLTOALLV):
            return rank * parts + part, 1 << block
        return chunk, 1 << block


class SymbolicMemory:
    """One rank's input, output and scratch, with the transfers of the current round."""

    def __init__(self, sums: Sums, rank: int, slots: int, in_place: bool) -> None:
        self._sums, self._rank, self._slots, self._in_place = sums, rank, slots, in_place
        self._shape = sums.shape
        collective, size, root, parts, *_ = sums.shape
        if collective in PAIR_COUNTS and parts != 1:
            raise InputError(f"{collective.method} cannot cut its blocks into {parts} parts")
        self._readable = input_blocks(collective, rank, size, root)
        self._writable = output_blocks(collective, rank, size, root)
        self._cells: dict[_Cell, Term] = {
            self._cell(Place(Space.INPUT, chunk)): Term(chunk, 1 << rank, rank)
            for chunk in self._chunks(self._readable)
        }
        self._sending: set[_Cell] = set()
        self._arriving: set[_Cell] = set()
        self._borrowed: set[_Cell] = set()

    def length(self, place: Place) -> Hashable:
        """A symbol for the number of bytes at a place: equal only if they are in every call."""
        collective, _, root, parts, *_ = self._shape
        if collective is _C.ALLTOALLV:
            sent = place.space is Space.INPUT
            return (self._rank, place.chunk) if sent else (place.chunk, self._rank)
        if collective in PAIR_COUNTS and self._rank not in (root, place.chunk):
            raise InputError(f"cannot know the length of block {place.chunk}")
        return place.chunk if collective in _UNEVEN else place.chunk % parts

    def expect(self, places: Sequence[Place]) -> None:
        for place in places:
            self._arriving.add(self._free(place))

    def send(self, places: Sequence[Place]) -> list[Term]:
        self._sending.update(map(self._cell, places))
        return [self._read(place) for place in places]

    def receive(self, places: Sequence[Place], terms: Sequence[Term]) -> None:
        for place, term in zip(places, terms, strict=True):
            cell = self._cell(place)
            self._arriving.remove(cell)
            self._cells[cell] = term
            if place.space is Space.BORROWED:
                self._borrowed.add(cell)

    def fold(self, fold: Fold) -> None:
        terms = [self._read(source) for source in fold.sources]
        term = terms[0] if len(terms) == 1 else self._sums.sum(terms)
        if {self.length(s) for s in fold.sources} != {self.length(fold.result)}:
            raise InputError(f"writes {_name(fold.result)} from chunks whose lengths can differ")
        cell = self._free(fold.result)
        if fold.result.space is Space.BORROWED or cell in self._borrowed:
            raise InputError(f"writes {_name(fold.result)}, which is the sender's memory")
        self._cells[cell] = term

    def end_round(self) -> None:
        for cell in self._borrowed:
            del self._cells[cell]
        self._borrowed.clear()
        self._sending.clear()

    def outputs(self) -> dict[int, Term | None]:
        chunks = self._chunks(self._writable)
        return {chunk: self._cells.get((Space.OUTPUT, chunk)) for chunk in chunks}

    def _chunks(self, blocks: Sequence[int]) -> list[int]:
        parts = self._shape.parts
        return [block * parts + part for block in blocks for part in range(parts)]

    def _cell(self, place: Place) -> _Cell:
        space, chunk, slot = place
        if space >= Space.SCRATCH:
            exists, cell = 0 <= slot < self._slots, (Space.SCRATCH, slot)
        else:
            blocks = self._readable if space is Space.INPUT else self._writable
            exists = chunk // self._shape.parts in blocks
            cell = Space.OUTPUT if self._in_place else space, chunk
        if not exists:
            raise InputError(f"{_name(place)} does not exist")
        return cell

    def _read(self, place: Place) -> Term:
        cell = self._cell(place)
        if cell in self._arriving:
            raise InputError(f"reads {_name(place)} while a receive writes it")
        if cell not in self._cells:
            raise InputError(f"reads {_name(place)}, which holds nothing")
        return self._cells[cell]

    def _free(self, place: Place) -> _Cell:
        cell = self._cell(place)
        if place.space is Space.INPUT:
            raise InputError(f"writes {_name(place)}")
        if cell in self._sending or cell in self._arriving:
            raise InputError(f"overwrites {_name(place)} while it is in flight")
        return cell


def _name(place: Place) -> str:
    if place.space >= Space.SCRATCH:
        return f"scratch slot {place.slot}"
    return f"{place.space.name.lower()} chunk {place.chunk}"
