"""Collectives on Python objects."""

from hccl_mpi.bench.patterns.program import Pattern, Place, Program, values


def scalar(place: Place, _: int) -> Program:
    residual = place.rank + 0.5
    return Program(lambda comm: comm.allreduce(residual))


def settings(place: Place, _: int) -> Program:
    given = None if place.rank else {"mesh": "wing.h5", "steps": 500, "probes": list(range(20))}
    return Program(lambda comm: comm.bcast(given))


def shapes(place: Place, _: int) -> Program:
    shape = 100 + place.rank, 64, 64
    return Program(lambda comm: comm.allgather(shape))


def results(place: Place, count: int) -> Program:
    own = values(place.rank, count + place.rank)
    return Program(lambda comm: comm.gather(own), count * own.itemsize, [own])


PATTERNS = (
    Pattern("allreduce", "object: float", scalar),
    Pattern("bcast", "object: dict", settings),
    Pattern("allgather", "object: tuple", shapes),
    Pattern("gather", "object: array", results, (64, 65536)),
)
