"""Solves Poisson's equation on GPUs with CuPy: mpirun -n 4 python -m hccl_mpi gpu_solver.py

Each rank holds a strip of the grid. Conjugate gradients need its halos and two sums in every step.
MPI is given CuPy's arrays as they are, and nothing here waits for a stream.
"""

import argparse
import importlib
import sys
from typing import Any

from mpi4py import MPI

comm = MPI.COMM_WORLD
above = comm.rank - 1 if comm.rank else MPI.PROC_NULL
below = comm.rank + 1 if comm.rank + 1 < comm.size else MPI.PROC_NULL


def laplacian(padded: Any) -> Any:
    """The negative one. `padded` is a strip with one more row or column on each side."""
    comm.Sendrecv(padded[1], above, recvbuf=padded[-1], source=below)
    comm.Sendrecv(padded[-2], below, recvbuf=padded[0], source=above)
    neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return 4 * padded[1:-1, 1:-1] - neighbours


def dot(one: Any, other: Any) -> Any:
    """The result stays on the GPU."""
    total = (one * other).sum(keepdims=True)
    comm.Allreduce(MPI.IN_PLACE, total)
    return total


def solve(xp: Any, source: Any, most_steps: int) -> tuple[Any, int]:
    solution, residual, direction = xp.zeros_like(source), source.copy(), xp.pad(source, 1)
    inner = direction[1:-1, 1:-1]
    square = first_square = dot(residual, residual)
    for step in range(1, most_steps + 1):
        product = laplacian(direction)
        length = square / dot(inner, product)
        solution += length * inner
        residual -= length * product
        square, last_square = dot(residual, residual), square
        if (square / first_square).item() < 1e-20:
            return solution, step
        inner *= square / last_square
        inner += residual
    return solution, most_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=128, help="of each rank's strip")
    parser.add_argument("--cpu", action="store_true", help="use NumPy in place of CuPy")
    given = parser.parse_args()
    xp = importlib.import_module("numpy" if given.cpu else "cupy")
    if not given.cpu:
        local_rank = comm.Split_type(MPI.COMM_TYPE_SHARED).Get_rank()
        xp.cuda.Device(local_rank % xp.cuda.runtime.getDeviceCount()).use()

    side = given.rows * comm.size
    source = xp.ones((given.rows, side))
    solution, steps = solve(xp, source, 10 * side)
    error = source - laplacian(xp.pad(solution, 1))
    relative = (dot(error, error) / dot(source, source)).item() ** 0.5
    if not relative < 1e-8:
        sys.exit(f"the solution is wrong: its relative residual is {relative:.1e}")
    if comm.rank == 0:
        print(f"{side} x {side} points: converged in {steps} steps, to {relative:.1e}")


if __name__ == "__main__":
    main()
