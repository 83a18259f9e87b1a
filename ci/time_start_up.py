"""For ci/bench-start-up: `time_start_up.py RANKS PAIRS` prints medians over pairs of jobs."""

import resource
import subprocess
import sys
import time
from statistics import median

PROGRAM = """\
import numpy as np
from mpi4py import MPI
MPI.COMM_WORLD.Allreduce(np.ones(1024), np.empty(1024))
"""


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_job(ranks, *launcher):
    command = ["mpiexec", "-n", str(ranks), sys.executable, *launcher, "-c", PROGRAM]
    wall, cpu = time.perf_counter(), cpu_seconds()
    subprocess.run(
        ["timeout", "--foreground", "120", *command], stdin=subprocess.DEVNULL, check=True
    )
    return {"wall time": time.perf_counter() - wall, "CPU per rank": (cpu_seconds() - cpu) / ranks}


def main(ranks, count):
    # The first pair fills the caches.
    _, *pairs = [(time_job(ranks), time_job(ranks, "-m", "hccl_mpi")) for _ in range(1 + count)]
    print(f"{'':14}{'plain':>10}{'hccl_mpi':>10}{'ratio':>7}  range")
    for measure in pairs[0][0]:
        plain, ours = (1000 * median(pair[side][measure] for pair in pairs) for side in (0, 1))
        ratios = [second[measure] / first[measure] for first, second in pairs]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{measure:14}{plain:7.0f} ms{ours:7.0f} ms{median(ratios):7.2f}  {spread}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
