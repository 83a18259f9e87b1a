"""Calls that do not repeat in lockstep: a rank comes late, or the counts change."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from hccl_mpi.bench.inputs import Array
from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, blank, values

DELAY = 200e-6  # Seconds.
TURNS = 1 << 14  # So many that a cache of whole calls does not help.


def late_rank(place: Position, count: int) -> Snippet:
    own, total = values(place.rank, count), blank(count)

    def step(comm: Any, late: Iterator[int]) -> None:
        if next(late) == place.rank:
            until = perf_counter() + DELAY
            while perf_counter() < until:
                pass
        comm.Allreduce(own, total)

    return Snippet(step, own.nbytes, [own], [total], turns=range(place.size))


def _counts(seed: int, mean: int, width: int) -> Array:
    """Each row differs from the one before in every place, and none is above twice the mean."""
    steps = np.random.default_rng(seed).integers(1, mean + 1, (TURNS, width))
    return np.array(mean // 2 + steps.cumsum(axis=0) % (mean + 1), np.intc)


def migration(place: Position, mean: int) -> Snippet:
    own, arrived = values(place.rank, 2 * mean * place.size), blank(2 * mean * place.size)
    coming = blank(place.size, np.intc)

    def step(comm: Any, turns: Iterator[Array]) -> None:
        leaving = next(turns)
        comm.Alltoall(leaving, coming)
        comm.Alltoallv([own, leaving], [arrived, coming])

    turns = _counts(place.rank, mean, place.size)
    return Snippet(step, own.nbytes // 2, [own], [arrived, coming], turns=turns)


def collection(place: Position, mean: int) -> Snippet:
    own, everyones = values(place.rank, 2 * mean), blank(2 * mean * place.size)
    counts = blank(place.size, np.intc)

    def step(comm: Any, turns: Iterator[Array]) -> None:
        count = next(turns)
        comm.Allgather(count, counts)
        comm.Allgatherv(own[: count[0]], [everyones, counts])

    turns = _counts(place.rank, mean, 1)
    return Snippet(step, everyones.nbytes // 2, [own], [everyones, counts], turns=turns)


def active_set(place: Position, mean: int) -> Snippet:
    own, total = values(place.rank, 2 * mean), blank(2 * mean)

    def step(comm: Any, turns: Iterator[int]) -> None:
        count = next(turns)
        comm.Allreduce(own[:count], total[:count])

    return Snippet(step, own.nbytes // 2, [own], [total], turns=_counts(0, mean, 1)[:, 0].tolist())


PATTERNS = (
    Pattern("Allreduce", "late rank", late_rank, (4, 131072), fewest_ranks=2),
    Pattern("Alltoallv", "changing counts", migration, (32, 16384)),
    Pattern("Allgatherv", "changing counts", collection, (32, 16384)),
    Pattern("Allreduce", "changing counts", active_set, (256, 131072)),
)
