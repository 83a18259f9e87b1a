"""The patterns suite: checks and times each pattern on our communicators and on MPI's own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from hccl_mpi.bench.comparison import Bench, row_of
from hccl_mpi.bench.job import say
from hccl_mpi.bench.patterns.catalog import CatalogEntry
from hccl_mpi.bench.patterns.snippet import Position, Snippet, Unavailable
from hccl_mpi.bench.plain import is_plain
from hccl_mpi.bench.results import MPI_SIDE, Row
from hccl_mpi.bench.stopwatch import Contender, Stopwatch

# The steps of a batch share their arrays, so only small ones may run back to back.
BATCH_BYTES = 128 << 10
LONGEST_BATCH = 100


def run(bench: Bench, entries: Sequence[CatalogEntry]) -> Iterator[Row]:
    world = bench.watch.world
    for each in entries:
        place = Position(world.rank, world.size)
        labels = {"suite": "patterns", "call": each.pattern.call, "variant": each.variant}
        try:
            yield from measure(bench, each.pattern.make(place, each.scale), MPI_SIDE, **labels)
        except Unavailable as reason:
            say(f"skipped {each.name}: {reason}")
        place.free()  # Not after an error, which other ranks may not share.


class _Arrays:
    """A program's arrays, and what they held at first."""

    def __init__(self, program: Snippet) -> None:
        self._sent = [(array, array.copy()) for array in program.sent]
        self._received = [(array, array.copy()) for array in program.received]

    def rewrite(self) -> None:
        for array, first in self._sent:
            np.copyto(array, first)

    def reset(self) -> None:
        for array, first in self._sent + self._received:
            np.copyto(array, first)


class _Side:
    def __init__(self, program: Snippet, arrays: _Arrays, comm: Any, ours: bool) -> None:
        self._program, self._arrays, self._comm = program, arrays, comm
        self._step = program.step if ours else program.mpi_step or program.step
        self._given = program.setup(comm)

    def _arguments(self) -> tuple[Any, ...]:
        turns = self._program.turns
        return self._given if turns is None else (*self._given, cycle(turns))

    def contender(self) -> Contender:
        length = min(LONGEST_BATCH, BATCH_BYTES // max(1, self._program.nbytes)) or 1
        batch = [self._arguments()] * length
        return Contender(self._step, batch, self._arrays.rewrite, is_plain=is_plain(self._comm))

    def outcome(self, watch: Stopwatch) -> list[Any]:
        """Collective. What the first step returns and leaves in the arrays."""
        self._arrays.reset()
        watch.meet()
        result = self._step(*self._arguments())
        watch.meet()
        return [result, *(array.copy() for array in self._program.received)]

    def handed_to_mpi(self) -> Counter[str]:
        return Counter(self._given[0].stats().handed_to_mpi)

    def handed_by_child(self) -> list[str]:
        """Collective."""
        if not self._program.child:
            return []
        child = self._program.child(self._comm)
        reasons = list(child.stats().handed_to_mpi)
        child.Free()
        return reasons


def measure(bench: Bench, program: Snippet, against: str, **labels: Any) -> Iterator[Row]:
    """One row for each configuration. `against` is the title of MPI's side."""
    watch, arrays = bench.watch, _Arrays(program)
    ours = [_Side(program, arrays, each.comm, ours=True) for each in bench.configurations]
    theirs = _Side(program, arrays, watch.world, ours=False)
    truth, note = _truth(watch, program, theirs) if bench.checks else (None, "")

    def passes(side: _Side) -> bool:
        return truth is None or watch.everywhere(_same(side.outcome(watch), truth))

    passed = [passes(side) for side in ours]
    handed = [side.handed_to_mpi() for side in ours]
    *timings, mpis = watch.race([side.contender() for side in (*ours, theirs)])
    for index, side in enumerate(ours):
        reasons = [*(side.handed_to_mpi() - handed[index]), *side.handed_by_child()]
        # A repeated call may take another path than the first, so it has a check of its own.
        is_right = passes(side) and passed[index]
        yield row_of(
            timings[index],
            {against: mpis},
            nbytes=program.nbytes,
            configuration=bench.configurations[index].name,
            checked=bench.checks,
            wrong=[] if is_right else ["hccl_mpi"],
            handed_to_mpi=_of_all_ranks(watch, reasons),
            note=note,
            **labels,
        )


def _truth(watch: Stopwatch, program: Snippet, theirs: _Side) -> tuple[list[Any], str]:
    """The right outcome, and a note if MPI's is another."""
    found = theirs.outcome(watch)
    if program.expected is None:
        return found, ""
    truth = [None, *program.expected]
    return truth, "" if watch.everywhere(_same(found, truth)) else "(MPI's own result is wrong)"


def _of_all_ranks(watch: Stopwatch, reasons: list[str]) -> list[str]:
    if watch.everywhere(not reasons):
        return []
    return sorted({reason for each in watch.world.allgather(reasons) for reason in each})


def _same(found: Any, expected: Any) -> bool:
    if type(found) is not type(expected):
        return False
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(_same, found, expected))
    if isinstance(expected, np.ndarray):
        return found.dtype == expected.dtype and np.array_equal(found, expected)
    return bool(found == expected)
