"""Heat flows round a ring. Halfway through, a hot spot makes one rank take smaller time steps.

mpiexec -n 8 python -m hccl_mpi --summary --profile job.html examples/late_rank.py
"""

import argparse
import time

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

CELLS = 1000
SECONDS_PER_SUBSTEP = 0.01
comm = MPI.COMM_WORLD
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


def exchange_halos(heat: NDArray[np.float64]) -> None:
    comm.Sendrecv(heat[-2:-1], right, recvbuf=heat[:1], source=left)
    comm.Sendrecv(heat[1:2], left, recvbuf=heat[-1:], source=right)


def diffuse(heat: NDArray[np.float64], substeps: int) -> None:
    for _ in range(substeps):
        heat[1:-1] += 0.25 / substeps * np.diff(heat, 2)
        time.sleep(SECONDS_PER_SUBSTEP)  # It stands for real work, and needs no core for each rank.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    heat, total = np.full(CELLS + 2, float(comm.rank)), np.zeros(1)
    for step in range(steps):
        has_hot_spot = comm.rank == comm.size // 2 and step >= steps // 2
        diffuse(heat, substeps=3 if has_hot_spot else 1)
        exchange_halos(heat)
        own_heat = heat[1:-1].sum(keepdims=True)
        comm.Allreduce(own_heat, total)
    if comm.rank == 0:
        print(f"mean temperature after {steps} steps: {total[0] / (CELLS * comm.size):.3f}")


if __name__ == "__main__":
    main()
