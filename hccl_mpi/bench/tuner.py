"""Finds the choices that beat the built-in ones on the running job."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

from hccl_mpi.api.comm import Comm
from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.comparison import Bench, Side, calling
from hccl_mpi.bench.link_profile import measure_profile
from hccl_mpi.bench.stopwatch import Stopwatch
from hccl_mpi.bench.workload import Workload
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.runtime.planner import plan_context
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.selection import Choice, candidates
from hccl_mpi.selection.tuning import ANY_SIZE, UNSIZED, Entry, Tuning, shape_of

FINALISTS = 4
SCREENING_BATCH = 32
LEAST_GAIN = 1.05


class SizeRange(NamedTuple):
    """The calls that one entry of the file would serve."""

    collective: Collective
    min_bytes: int
    max_bytes: int
    sizes: tuple[int, ...]  # Candidates race at the last; the winner must hold up at all of them.


class Finding(NamedTuple):
    entry: Entry | None  # None if nothing was clearly faster than the built-in choice.
    gain: float
    built_in: Choice
    screened: dict[Choice, float]  # Rough seconds.


def spans(collectives: Sequence[Collective], sizes: Sequence[int]) -> Iterator[SizeRange]:
    """A size stands for its power of two and, unless that is measured too, the one below."""
    classes = sorted({1 << (max(size, 1) - 1).bit_length() for size in sizes})
    for collective in collectives:
        if collective is Collective.BARRIER:
            yield SizeRange(collective, 0, ANY_SIZE, (0,))
        elif collective in UNSIZED:
            yield SizeRange(collective, 0, ANY_SIZE, tuple(classes))
        else:
            for size in classes:
                covered = (size,) if size // 2 in (0, *classes) else (size // 2, size)
                yield SizeRange(collective, covered[0] // 2 + 1, size, covered)


class Tuner:
    """Swaps the plans under one communicator, as one for each candidate would cost too much."""

    def __init__(self, comm: Comm, watch: Stopwatch) -> None:
        """Measures the profile, on which the built-in choices then rest."""
        self._comm, self._watch = comm, watch
        session = comm._session
        self.profile = measure_profile(watch.world, session.context.topology)
        profile = session.planner.profile.with_measured(self.profile)
        planner = session.planner.numbered(profile=profile)
        self._untuned = plan_context(planner, session.members)
        self.shape = shape_of(self._untuned.topology)

    def tune(self, span: SizeRange) -> Finding:
        workload = self._workload(span, span.sizes[-1])
        size_class = 0 if span.collective in UNSIZED else span.max_bytes
        built_in, *rivals = candidates(self._untuned.call(span.collective, size_class, 0))
        sides = {choice: self._side(span, choice, workload) for choice in (built_in, *rivals)}
        batch = min(len(workload.rows), SCREENING_BATCH)
        screened = {
            choice: self._watch.warm_up(side.contender, batch) / batch
            for choice, side in sides.items()
        }
        finalists = [built_in, *sorted(rivals, key=screened.__getitem__)[:FINALISTS]]
        timings = self._watch.race([sides[choice].contender for choice in finalists])
        best = finalists[timings.index(min(timings))]
        promising = timings[0].seconds >= LEAST_GAIN * min(timings).seconds
        gain = self._confirmed_gain(span, best) if promising else 1.0
        entry = Entry(*span[:3], best) if gain >= LEAST_GAIN else None
        return Finding(entry, gain, built_in, screened)

    def _confirmed_gain(self, span: SizeRange, choice: Choice) -> float:
        """Measured anew, since the best of many timings owes something to luck."""
        gains, noises = [], []
        for size in span.sizes:
            workload = self._workload(span, size)
            tuned, untuned = self._side(span, choice, workload), self._side(span, None, workload)
            labels = workload.case.labels | {"suite": "tune"}
            [row] = Bench(self._watch, ()).compare([tuned], [untuned], **labels)
            if row.wrong:
                message = f"{row.call} of {size} bytes gave a wrong result while trying {choice}"
                raise InputError(message, Result.INTERNAL)
            gains.append(row.ratios[untuned.name])
            noises.append(row.noise)
        gain = geometric_mean(gains)
        is_clear = gain > 1 + sum(noises) / len(noises) and min(gains) * LEAST_GAIN > 1
        return gain if is_clear else 1.0

    def _workload(self, span: SizeRange, size: int) -> Workload:
        return Workload(Case(span.collective, self._comm.size, size), self._comm.rank)

    def _side(self, span: SizeRange, choice: Choice | None, workload: Workload) -> Side:
        comm, session = self._comm, self._comm._session
        # For any size: a block of one element can put a tiny call into a larger class.
        entries = (Entry(span.collective, 0, ANY_SIZE, choice),) if choice else ()
        planner = self._untuned.planner.numbered(tuning=Tuning(self.shape, entries))

        def prepare() -> None:
            session.use_planner(planner)
            workload.rewrite()

        side = calling("tuned" if choice else "built-in", comm, workload)
        return side._replace(contender=replace(side.contender, prepare=prepare))
