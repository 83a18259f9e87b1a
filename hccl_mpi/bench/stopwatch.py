"""Times several ways to do one thing, in turns and under the same conditions."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.bench.plain import request_class, unobserved
from hccl_mpi.gc_pause import collection_paused
from hccl_mpi.topology.discovery import discover

FEWEST_ROUNDS = 5
SHORT_SAMPLE = 2e-3  # Seconds. Shorter samples come several to a turn, after an untimed one.
SAMPLES_IN_A_TURN = 3
CHEAP_TRIAL = 20e-3
TRIAL_BATCH = 8


@dataclass(frozen=True)
class Contender:
    call: Callable[..., Any]
    batch: Sequence[tuple[Any, ...]]  # The arguments of calls that may run back to back.
    prepare: Callable[[], object] = lambda: None  # Runs before each sample, and is not timed.
    waits: bool = False  # Each call returns a request, which is waited for at once.
    is_plain: bool = False  # It is MPI's side, which must not pass through this library.


class Timing(NamedTuple):
    seconds: float  # The median, for one call.
    noise: float  # Half the median's 95% confidence interval, as a share of it.
    samples: int
    batch: int

    @classmethod
    def of(cls, samples: Sequence[float], batch: int = 1) -> "Timing":
        low, median, high = np.percentile(samples, (25, 50, 75)).tolist()
        noise = 1.57 * (high - low) / len(samples) ** 0.5 / median
        return cls(median / batch, noise, len(samples), batch)


class Stopwatch:
    """Its methods are collective, and give all ranks the same answer."""

    def __init__(
        self, world: MPI.Intracomm, budget: float, rounds: int | None = None, warmups: int = 1
    ) -> None:
        self.world, self.budget, self.rounds, self.warmups = world, budget, rounds, warmups
        self.hosts = [list(ranks) for ranks in discover(world).hosts]

    def meet(self) -> None:
        """A barrier that takes no core from a rank still at work, as a spinning one would."""
        self._await(self.world.Ibarrier())

    def everywhere(self, holds: bool) -> bool:
        return bool(self.gather([holds]).all())

    def gather(self, values: Any) -> Any:
        own = np.array(values, float)
        table = np.empty((self.world.size, *own.shape))
        self._await(self.world.Iallgather(own, table))
        return table

    def _await(self, request: MPI.Request) -> None:
        while not request.Test():
            os.sched_yield()

    def once(self, contender: Contender, batch: int = 1) -> float:
        return self._spans([self._sample(contender, batch)])[0]

    def warm_up(self, contender: Contender, batch: int) -> float:
        """Returns a rough time. Where that is cheap, more trials keep a hiccup out of it."""
        best = min(self.once(contender, batch) for _ in range(max(1, self.warmups)))
        if best < CHEAP_TRIAL:
            best = min(self.once(contender, batch) for _ in range(2))
        return best

    @collection_paused()
    def race(self, contenders: Sequence[Contender]) -> list[Timing]:
        batch, short = self._calibrate(contenders)
        samples: list[list[float]] = [[] for _ in contenders]
        turns = list(zip(contenders, samples, strict=True))
        began, rounds = perf_counter(), 0
        while self._goes_on(rounds, perf_counter() - began):
            for contender, own in turns:
                if short:
                    self._sample(contender, batch)
                count = SAMPLES_IN_A_TURN if short else 1
                own += self._spans([self._sample(contender, batch) for _ in range(count)])
            turns = turns[1:] + turns[:1]
            rounds += 1
        return [Timing.of(own, batch) for own in samples]

    def _goes_on(self, rounds: int, spent: float) -> bool:
        if self.rounds:
            return rounds < self.rounds
        return rounds < FEWEST_ROUNDS or self.everywhere(spent < self.budget)

    def _calibrate(self, contenders: Sequence[Contender]) -> tuple[int, bool]:
        """One length of batch for all, cut down if the slowest would overrun the budget."""
        longest = min(len(contender.batch) for contender in contenders)
        trial = min(longest, TRIAL_BATCH)
        slowest = max(self.warm_up(contender, trial) for contender in contenders)
        allowed = max(SHORT_SAMPLE, self.budget / (2 * FEWEST_ROUNDS * len(contenders)))
        batch = max(1, min(longest, int(allowed * trial / slowest)))
        return batch, slowest / trial * batch < SHORT_SAMPLE

    def _sample(self, contender: Contender, batch: int) -> tuple[float, float]:
        call, calls = contender.call, contender.batch[:batch]
        wait = request_class(plain=contender.is_plain).Wait
        contender.prepare()
        with unobserved() if contender.is_plain else nullcontext():
            self.meet()
            start = perf_counter()
            if contender.waits:
                for arguments in calls:
                    wait(call(*arguments))
            else:
                for arguments in calls:
                    call(*arguments)
            end = perf_counter()
            self.meet()
        return start, end

    def _spans(self, samples: list[tuple[float, float]]) -> list[float]:
        """From the first start to the last end among ranks that share a clock; the longest."""
        starts, ends = self.gather(samples).transpose(2, 0, 1)
        spans = [ends[host].max(axis=0) - starts[host].min(axis=0) for host in self.hosts]
        longest: list[float] = np.max(spans, axis=0).tolist()
        return longest
