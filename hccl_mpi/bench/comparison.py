"""Who takes part in a cell: our configurations, MPI's own collective, and a plain copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import hypot
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.api.comm import Comm
from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.inputs import UFUNCS
from hccl_mpi.bench.plain import is_plain
from hccl_mpi.bench.results import COPY_SIDE, Row
from hccl_mpi.bench.stopwatch import Contender, Stopwatch, Timing
from hccl_mpi.bench.workload import Workload
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.schedule.collectives import REDUCING


class Configuration(NamedTuple):
    name: str  # Empty if it is the only one and has no options.
    comm: Comm
    options: dict[str, Any]
    registered: bool = False

    def version_of(self, plain: Workload) -> Workload:
        """Collective. Sides share their buffers if they can, so that none has luckier pages."""
        return Workload(plain.case, plain.rank, self.comm.empty) if self.registered else plain

    def annotated(self, row: Row, case: Case) -> Row:
        how = self.comm.explain(case.collective.method, case.nbytes, root=case.root)
        bandwidth = case.bus_bytes / row.seconds / 1e9
        return replace(row, executor=how.executor, link=how.link, bus_gb_per_second=bandwidth)


class Side(NamedTuple):
    name: str
    contender: Contender
    workload: Workload | None = None  # Where its result lands, if it has one to check.
    note: str = ""


class Bench(NamedTuple):
    """What a suite is run with."""

    watch: Stopwatch
    configurations: Sequence[Configuration]
    checks: bool = True
    peers: Sequence[Callable[[Workload], Side | None]] = ()

    def passes(self, side: Side) -> bool:
        """Comes after the timing, so that the call takes the path that was timed."""
        if not (self.checks and side.workload):
            return True
        side.workload.spoil()
        self.watch.once(side.contender)
        return self.watch.everywhere(side.workload.is_right())

    def compare(self, ours: Sequence[Side], others: Sequence[Side], **labels: Any) -> list[Row]:
        """One row for each of our sides."""
        sides = [*ours, *others]
        timings = self.watch.race([side.contender for side in sides])
        right = [self.passes(side) for side in sides]
        theirs = list(zip(others, timings[len(ours) :], right[len(ours) :], strict=True))
        return [
            row_of(
                timing,
                {other.name: its_timing for other, its_timing, _ in theirs},
                configuration=side.name,
                checked=self.checks and side.workload is not None,
                wrong=["hccl_mpi"] * (not is_right) + [o.name for o, _, ok in theirs if not ok],
                note=" ".join(filter(None, (other.note for other in others))),
                **labels,
            )
            for side, timing, is_right in zip(ours, timings, right, strict=False)
        ]


def row_of(timing: Timing, against: dict[str, Timing], **labels: Any) -> Row:
    return Row(
        seconds=timing.seconds,
        against={name: each.seconds for name, each in against.items()},
        noise=hypot(timing.noise, *[each.noise for each in against.values()][:1]),
        samples=timing.samples,
        batch=timing.batch,
        **labels,
    )


@contextmanager
def running_here(watch: Stopwatch, comms: Sequence[Comm]) -> Iterator[None]:
    """Refuses figures for calls that these communicators handed to MPI, or never saw."""
    before = [comm.stats() for comm in comms]
    yield
    after = [comm.stats() for comm in comms]
    ran = all(
        new.calls > old.calls and new.handed_to_mpi == old.handed_to_mpi
        for old, new in zip(before, after, strict=True)
    )
    if not watch.everywhere(ran):
        reasons = {reason for stats in after for reason in stats.handed_to_mpi}
        why = f": {'; '.join(sorted(reasons))}" if reasons else ""
        raise InputError(f"the calls did not run on hccl_mpi{why}", Result.NOT_SUPPORT)


def calling(name: str, comm: MPI.Intracomm, workload: Workload) -> Side:
    method = getattr(comm, workload.case.collective.method)
    contender = Contender(method, workload.arguments(), workload.rewrite, is_plain=is_plain(comm))
    return Side(name, contender, workload)


def mpis_own(name: str, world: MPI.Intracomm, workload: Workload) -> Side:
    case = workload.case
    lacks_float16 = case.dtype_name == "float16" and not _mpi_reduces_float16(case.op)
    if not lacks_float16 and case.dtype_name != "bfloat16":
        return calling(name, world, workload)
    op = _numpy_op(case.dtype, case.op) if case.collective in REDUCING else None
    arguments = workload.arguments(op, view=np.uint16)
    method = getattr(world, case.collective.method)
    contender = Contender(method, arguments, workload.rewrite, is_plain=True)
    return Side(name, contender, workload, "(MPI with a NumPy op)" if op else "")


@cache
def _mpi_reduces_float16(op: str) -> bool:
    given, total = np.full(1, 2, np.float16), np.full(1, 3, np.float16)
    try:
        getattr(MPI, op).Reduce_local(given, total)
    except (MPI.Exception, KeyError, ValueError):
        return False
    return bool(total[0] == UFUNCS[op](2, 3))


@cache
def _numpy_op(dtype: np.dtype[Any], op: str) -> MPI.Op:
    """What a program has to write where MPI lacks the type."""

    def combine(given: Any, total: Any, _: MPI.Datatype) -> None:
        result = np.frombuffer(total, dtype)
        UFUNCS[op](np.frombuffer(given, dtype), result, out=result)

    return MPI.Op.Create(combine, commute=True)


def plain_copy(workload: Workload) -> Side:
    """Every rank copies the whole vector, all at the same time."""
    sources = np.empty((len(workload.rows), workload.case.nbytes), np.uint8)
    target = np.empty(workload.case.nbytes, np.uint8)
    batch = [(target, source) for source in sources]
    return Side(COPY_SIDE, Contender(np.copyto, batch, lambda: sources.fill(1)))
