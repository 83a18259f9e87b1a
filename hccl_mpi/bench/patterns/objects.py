"""Collectives on Python objects."""

from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, values


def scalar(place: Position, _: int) -> Snippet:
    residual = place.rank + 0.5
    return Snippet(lambda comm: comm.allreduce(residual))


def settings(place: Position, _: int) -> Snippet:
    given = None if place.rank else {"mesh": "wing.h5", "steps": 500, "probes": list(range(20))}
    return Snippet(lambda comm: comm.bcast(given))


def shapes(place: Position, _: int) -> Snippet:
    shape = 100 + place.rank, 64, 64
    return Snippet(lambda comm: comm.allgather(shape))


def results(place: Position, count: int) -> Snippet:
    own = values(place.rank, count + place.rank)
    return Snippet(lambda comm: comm.gather(own), count * own.itemsize, [own])


PATTERNS = (
    Pattern("allreduce", "object: float", scalar),
    Pattern("bcast", "object: dict", settings),
    Pattern("allgather", "object: tuple", shapes),
    Pattern("gather", "object: array", results, (64, 65536)),
)
