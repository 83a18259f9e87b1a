"""The objects suite: the lower-case collectives against mpi4py's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hccl_mpi.bench.results import Row
from hccl_mpi.bench.sides import Bench, row_of, running_here
from hccl_mpi.bench.stopwatch import Contender

MIB = 1 << 20
SMALL_BATCH = 100

# A rank's object, and its bytes where they matter.
OBJECTS: dict[str, tuple[Callable[[int], Any], int]] = {
    "float": (lambda rank: rank + 0.5, 0),
    "dict": (lambda rank: {"rank": rank, "name": "mesh", "cells": list(range(20))}, 0),
    "array": (lambda rank: np.arange(MIB // 8) + float(rank), MIB),
}
CALLS = {
    **dict.fromkeys(("allreduce", "reduce"), ("float", "array")),
    **dict.fromkeys(("bcast", "gather", "allgather", "scatter", "alltoall"), tuple(OBJECTS)),
}


def run(bench: Bench) -> Iterator[Row]:
    for call, kinds in CALLS.items():
        for kind in kinds:
            yield from _measure(bench, call, kind)


def _measure(bench: Bench, call: str, kind: str) -> Iterator[Row]:
    watch, world = bench.watch, bench.watch.world
    make, nbytes = OBJECTS[kind]
    given = _argument(call, make, world.rank, world.size)
    comms = [configuration.comm for configuration in bench.configurations]
    batch = [(given,)] * (1 if nbytes else SMALL_BATCH)
    methods = [getattr(comm, call) for comm in (*comms, world)]
    with running_here(watch, comms):
        *timings, theirs = watch.race(
            [Contender(method, batch, partial(_rewrite, given)) for method in methods]
        )
    expected = methods[-1](given)
    for configuration, method, timing in zip(bench.configurations, methods, timings, strict=False):
        is_right = not bench.checks or watch.everywhere(same(method(given), expected))
        yield row_of(
            timing,
            {"mpi4py": theirs},
            suite="objects",
            call=call,
            variant=kind,
            nbytes=nbytes,
            configuration=configuration.name,
            checked=bench.checks,
            wrong=[] if is_right else ["hccl_mpi"],
        )


def _argument(call: str, make: Callable[[int], Any], rank: int, size: int) -> Any:
    if rank and call in ("bcast", "scatter"):
        return None
    if call in ("scatter", "alltoall"):
        return [make(rank * size + peer) for peer in range(size)]
    return make(rank)


def _rewrite(given: Any) -> None:
    for each in given if isinstance(given, list) else [given]:
        if isinstance(each, np.ndarray):
            np.negative(each, out=each)


def same(found: Any, expected: Any) -> bool:
    if type(found) is not type(expected):
        return False
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(same, found, expected))
    if isinstance(expected, np.ndarray):
        return found.dtype == expected.dtype and np.array_equal(found, expected)
    return bool(found == expected)
