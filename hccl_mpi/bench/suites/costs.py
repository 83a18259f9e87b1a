"""The costs suite: what the check for mismatches and strict determinism add to a call."""

import os
from collections.abc import Iterator, Sequence
from statistics import median
from unittest import mock

from hccl_mpi.api.comm import Comm
from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.comparison import Bench, Configuration, calling, running_here
from hccl_mpi.bench.results import Row
from hccl_mpi.bench.workload import Workload
from hccl_mpi.schedule.collectives import REDUCING, Collective

CHECKED_BYTES = 32
# Where a communicator's memory happens to lie moves a tiny call by as much as the check does.
PAIRS_OF_COMMUNICATORS = 5


def run(bench: Bench, cases: Sequence[Case]) -> Iterator[Row]:
    for ours in bench.configurations:
        yield _mismatch_check(bench, ours)
        strict, default = (_reopened(bench, ours, deterministic=way) for way in ("strict", True))
        for case in cases:
            if case.collective in REDUCING:
                yield _cost(bench, case, strict, default, "cost of strict", "default")


def _reopened(bench: Bench, ours: Configuration, **changes: object) -> Configuration:
    return ours._replace(comm=Comm(bench.watch.world, **ours.options | changes))


def _mismatch_check(bench: Bench, ours: Configuration) -> Row:
    def with_check(word: str) -> Configuration:
        with mock.patch.dict(os.environ, HCCL_DFS_CONFIG=f"inconsistent_check:{word}"):
            return _reopened(bench, ours)

    case = Case(Collective.ALLREDUCE, ours.comm.size, CHECKED_BYTES)
    pairs = [(with_check("on"), with_check("off")) for _ in range(PAIRS_OF_COMMUNICATORS)]
    rows = [_cost(bench, case, *pair, "cost of the check", "check off") for pair in pairs]
    costs = [row.figures["% more time"] for row in rows]
    typical = rows[costs.index(median(costs))]
    typical.note = f"(of {len(rows)} pairs: {min(costs):.1f}% to {max(costs):.1f}%)"
    typical.wrong = sorted({side for row in rows for side in row.wrong})
    return typical


def _cost(
    bench: Bench, case: Case, paying: Configuration, free: Configuration, feature: str, name: str
) -> Row:
    plain = Workload(case, paying.comm.rank)
    with running_here(bench.watch, [paying.comm, free.comm]):
        [row] = bench.compare(
            [calling(paying.name, paying.comm, paying.version_of(plain))],
            [calling(name, free.comm, free.version_of(plain))],
            suite=feature,
            **case.labels,
        )
    row.figures["% more time"] = 100 * (1 / row.ratios[name] - 1)
    return paying.annotated(row, case)
