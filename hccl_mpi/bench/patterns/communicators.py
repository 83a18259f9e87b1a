"""Communicators that live for a moment, as in a library call."""

from typing import Any

from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, blank, values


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


PATTERNS = (
    Pattern("Dup", "Free", dup),
    Pattern("Split", "Allreduce, Free", split, (4, 131072)),
)
