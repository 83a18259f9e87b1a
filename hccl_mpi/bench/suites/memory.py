"""The memory suite: time and extra memory as the vector grows."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hccl_mpi.api.comm import Comm
from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.comparison import Bench, Configuration, Side, calling, mpis_own, running_here
from hccl_mpi.bench.results import MPI_SIDE, Row
from hccl_mpi.bench.stopwatch import Stopwatch
from hccl_mpi.bench.workload import Workload
from hccl_mpi.schedule.call import MIB


def run(bench: Bench, cases: Sequence[Case]) -> Iterator[Row]:
    for case in cases:
        for configuration in bench.configurations:
            yield _measure(bench, case, configuration)


def _measure(bench: Bench, case: Case, given: Configuration) -> Row:
    watch = bench.watch
    # A new communicator counts its scratch from nothing.
    ours = given._replace(comm=Comm(watch.world, **given.options))
    plain = Workload(case, watch.world.rank)
    own = calling(ours.name, ours.comm, ours.version_of(plain))
    theirs = mpis_own(MPI_SIDE, watch.world, plain)
    with running_here(watch, [ours.comm]):
        growths = [_growth(watch, side) for side in (own, theirs)]
        [row] = bench.compare([own], [theirs], suite="memory", **case.labels)
    row.figures = {
        "extra MiB": growths[0] / MIB,
        "scratch MiB": float(watch.gather(ours.comm.stats().scratch_bytes).max()) / MIB,
        "MPI's extra MiB": growths[1] / MIB,
    }
    return ours.annotated(row, case)


def _growth(watch: Stopwatch, side: Side) -> float:
    """By how much a first call raises the peak of resident memory, on the rank with the most.

    Both libraries keep the memory of earlier calls, which therefore does not count again.
    """
    assert side.workload
    side.workload.spoil()
    side.workload.rewrite()
    Path("/proc/self/clear_refs").write_text("5")  # Sets the peak to the present size.
    before = _peak_bytes()
    watch.once(side.contender)
    return float(watch.gather(max(0, _peak_bytes() - before)).max())


def _peak_bytes() -> int:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) << 10
