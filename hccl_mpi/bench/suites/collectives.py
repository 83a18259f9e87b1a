"""The main suite: blocking collectives against MPI's own."""

from collections.abc import Iterable, Iterator

from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.comparison import Bench, calling, mpis_own, running_here
from hccl_mpi.bench.results import MPI_SIDE, Row
from hccl_mpi.bench.workload import Workload


def run(bench: Bench, cases: Iterable[Case]) -> Iterator[Row]:
    for case in cases:
        yield from _measure(bench, case)


def _measure(bench: Bench, case: Case) -> Iterator[Row]:
    world, configurations = bench.watch.world, bench.configurations
    plain = Workload(case, world.rank)
    ours = [calling(each.name, each.comm, each.version_of(plain)) for each in configurations]
    peers = filter(None, (peer(plain) for peer in bench.peers))
    others = [mpis_own(MPI_SIDE, world, plain), *peers]
    with running_here(bench.watch, [each.comm for each in configurations]):
        rows = bench.compare(ours, others, suite="collectives", **case.labels)
    for row, configuration in zip(rows, configurations, strict=True):
        yield configuration.annotated(row, case)
