"""Communicators that live for a moment, as in a library call."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, blank, values

GROUPINGS, MOST_GROUPS = 4096, 4


def dup(place: Position, _: int) -> Snippet:
    def step(comm: Any) -> list[int]:
        copy = comm.Dup()
        position = [copy.rank, copy.size]
        copy.Free()
        return position

    return Snippet(step, child=lambda comm: comm.Dup())


def split(place: Position, count: int) -> Snippet:
    own, total = values(place.rank, count), blank(count)
    color = place.rank % 2 if place.size > 3 else 0  # Parts of one rank would send nothing.

    def used(comm: Any) -> Any:
        part = comm.Split(color, place.rank)
        part.Allreduce(own, total)
        return part

    return Snippet(lambda comm: used(comm).Free(), own.nbytes, [own], [total], child=used)


def regroup(place: Position, _: int) -> Snippet:
    """Each step draws the groups, the order of their ranks, and the root."""
    own, total = values(place.rank, 4), blank(4)
    random = np.random.default_rng(0)
    group_counts = random.integers(MOST_GROUPS, size=GROUPINGS) + 1
    roots = random.integers(1 << 20, size=GROUPINGS)
    colors, keys = np.random.default_rng(place.rank + 1).integers(1 << 20, size=(2, GROUPINGS))
    turns = np.stack([colors % group_counts, keys, roots], axis=1).tolist()

    def used(comm: Any, turns: Iterator[list[int]]) -> Any:
        color, key, root = next(turns)
        part = comm.Split(color, key)
        part.Allreduce(own, total)
        part.Bcast(total, root % part.size)
        return part

    return Snippet(
        lambda comm, turns: used(comm, turns).Free(),
        own.nbytes,
        [own],
        [total],
        turns=turns,
        child=lambda comm: used(comm, iter(turns)),
    )


def library_call(place: Position, _: int) -> Snippet:
    own, total = values(place.rank, 4), blank(4)

    def used(comm: Any) -> Any:
        copy = comm.Dup()
        copy.Allreduce(own, total)
        copy.Bcast(total)
        copy.Barrier()
        return copy

    return Snippet(lambda comm: used(comm).Free(), own.nbytes, [own], [total], child=used)


PATTERNS = (
    Pattern("Dup", "Free", dup),
    Pattern("Dup", "three collectives, Free", library_call),
    Pattern("Split", "Allreduce, Free", split, (4, 131072)),
    Pattern("Split", "at random, Allreduce, Bcast, Free", regroup),
)
