"""The main suite: blocking collectives against MPI's own."""

from collections.abc import Iterable, Iterator

from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.results import MPI_SIDE, Row
from hccl_mpi.bench.sides import Bench, calling, mpis_own, running_here, variant_of
from hccl_mpi.bench.workload import Workload


def run(bench: Bench, cases: Iterable[Case]) -> Iterator[Row]:
    for case in cases:
        yield from measure(bench, case)


def measure(bench: Bench, case: Case, suite: str = "collectives") -> list[Row]:
    world, method = bench.watch.world, case.collective.method
    plain = Workload(case, world.rank)
    ours = [
        calling(name, comm, Workload(case, world.rank, comm.empty) if registered else plain)
        for name, comm, _, registered in bench.configurations
    ]
    others = [
        mpis_own(MPI_SIDE, world, plain),
        *filter(None, (peer(plain) for peer in bench.peers)),
    ]
    labels = {"suite": suite, "call": method, "nbytes": case.nbytes, "variant": variant_of(case)}
    comms = [configuration.comm for configuration in bench.configurations]
    with running_here(bench.watch, comms):
        rows = bench.compare(ours, others, **labels)
    for row, comm in zip(rows, comms, strict=True):
        explanation = comm.explain(method, case.nbytes, root=case.root)
        row.executor, row.link = explanation.executor, explanation.link
        row.bus_gb_per_second = case.bus_bytes / row.seconds / 1e9
    return rows
