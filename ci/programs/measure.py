"""One job of ci/bench-programs: a program's cases on MPI and on this library, in turns."""

import faulthandler
import gc
import importlib
import os
import re
import sys
import traceback
from collections import Counter
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
from mpi4py import MPI
from sides import OURS, PLAIN, WORLDS, Case, turn_to
from table import Row, append, read

from hccl_mpi import Comm

FEWEST_ROUNDS = 6
SHORTEST_SAMPLE = 5e-3  # Seconds.
LONGEST_SILENCE = 120  # Seconds, after which a case is taken to hang.
world = WORLDS[PLAIN]


def largest(value: float) -> float:
    """Also a barrier that takes no core from a rank still at work, as a spinning one would."""
    values = np.array([value], float)
    request = world.Iallreduce(MPI.IN_PLACE, values, MPI.MAX)
    while not request.Test():
        os.sched_yield()
    return float(values[0])


def sample(case: Case, side: int, steps: int) -> float:
    """The slowest rank's seconds for one step."""
    faulthandler.dump_traceback_later(LONGEST_SILENCE, exit=True)
    turn_to(side, case)
    largest(0)
    start = perf_counter()
    for _ in range(steps):
        case.step(side)
    return largest(perf_counter() - start) / steps


def counts_of(comm: Comm) -> Counter[str]:
    stats = comm.stats()
    return Counter(here=stats.calls, fast=stats.fast_launches, **stats.handed_to_mpi)


def live_counts() -> Counter[str]:
    """Over all our communicators, since the programs make their own."""
    comms = {each.handle: each for each in gc.get_objects() if Comm in type(each).__mro__ and each}
    return sum(map(counts_of, comms.values()), Counter[str]())


def observe(case: Case, side: int) -> tuple[Any, Counter[str]]:
    """One step's result, and its calls of this library."""
    freed, free = Counter[str](), Comm.Free

    def count_and_free(comm: Comm) -> None:
        freed.update(counts_of(comm))
        free(comm)

    turn_to(side, case)
    gc.collect()
    before = live_counts()
    with patch.object(Comm, "Free", count_and_free):
        result = case.step(side)
    counts = live_counts() + freed - before
    return np.array(case.values(result)), counts


def measure(case: Case, seconds: float) -> dict[str, Any]:
    for side in PLAIN, OURS:
        sample(case, side, 1)  # Makes the plans, FFTW's and ours.
    expected, strays = observe(case, PLAIN)
    found, counts = observe(case, OURS)
    assert not strays, f"the plain side called this library: {strays}"
    # Sums may be taken in another order.
    tolerance = 1e-9 * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False)

    steps = 1 + int(SHORTEST_SAMPLE / sample(case, PLAIN, 1))
    rounds, start = list[list[float]](), perf_counter()
    while len(rounds) < FEWEST_ROUNDS or largest(perf_counter() - start) < seconds:
        for order in (PLAIN, OURS), (OURS, PLAIN):
            times = {side: sample(case, side, steps) for side in order}
            rounds.append([times[PLAIN], times[OURS]])
    here, fast = counts.pop("here", 0), counts.pop("fast", 0)
    return {"rounds": rounds, "here": here, "fast": fast, "to_mpi": dict(counts)}


def main(program: str, results: Path, seconds: float, pattern: str) -> None:
    tried = world.bcast({row.key for row in read(results)} if world.rank == 0 else None)
    for case in importlib.import_module(f"{program}_cases").cases():
        key = program, case.name, world.size
        if key in tried or not re.search(pattern, case.name):
            continue
        if world.rank == 0:
            append(results, Row(*key, error="the job crashed or hung"))
        largest(0)
        try:
            row = Row(*key, **measure(case, seconds))
        except Exception as error:
            cause = " ".join(f"rank {world.rank}: {type(error).__name__}: {error}".split())
            append(results, Row(*key, error=cause[:300]))
            raise
        if world.rank == 0:
            append(results, row)
        largest(0)


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
    except Exception:
        traceback.print_exc()
        world.Abort(1)
