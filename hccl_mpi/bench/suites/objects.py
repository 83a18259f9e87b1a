"""The objects suite: the lower-case collectives against mpi4py's."""

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

import numpy as np

from hccl_mpi.bench.comparison import Bench, running_here
from hccl_mpi.bench.patterns.snippet import Snippet
from hccl_mpi.bench.results import Row
from hccl_mpi.bench.suites.patterns import measure
from hccl_mpi.schedule.call import MIB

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


def _measure(bench: Bench, call: str, kind: str) -> list[Row]:
    world, (make, nbytes) = bench.watch.world, OBJECTS[kind]
    given = _argument(call, make, world.rank, world.size)
    sent = given if isinstance(given, list) else [given]
    arrays = [each for each in sent if isinstance(each, np.ndarray)]
    program = Snippet(methodcaller(call, given), nbytes, arrays)
    with running_here(bench.watch, [each.comm for each in bench.configurations]):
        return list(measure(bench, program, "mpi4py", suite="objects", call=call, variant=kind))


def _argument(call: str, make: Callable[[int], Any], rank: int, size: int) -> Any:
    if rank and call in ("bcast", "scatter"):
        return None
    if call in ("scatter", "alltoall"):
        return [make(rank * size + peer) for peer in range(size)]
    return make(rank)
