"""Fits a ridge regression by conjugate gradients: mpirun -n 8 python conjugate_gradient.py

The system is (A'A + I) x = b. Each rank holds some rows of the sparse matrix A and one block of x,
so an iteration takes an Allgather, a Reduce_scatter_block and two small Allreduces. The same
function solves it with plain mpi4py and with hccl_mpi, in turns.
"""

import argparse
import statistics
import sys

import numpy as np
from mpi4py import MPI

import hccl_mpi

ROWS = 4096
ENTRIES_PER_ROW = 16
TOLERANCE = 1e-10


class Rows:
    """This rank's rows of A."""

    def __init__(self, unknowns, rank, size):
        random = np.random.default_rng(rank)
        self.columns = random.integers(unknowns, size=(ROWS // size, ENTRIES_PER_ROW))
        self.values = random.normal(size=self.columns.shape) * random.lognormal(
            size=(len(self.columns), 1), sigma=0.6
        )
        self.unknowns = unknowns

    def gram_times(self, vector):
        """These rows' share of A'A times a whole vector."""
        projected = np.einsum("ij,ij->i", self.values, vector[self.columns])
        terms = self.values * projected[:, None]
        return np.bincount(self.columns.ravel(), terms.ravel(), self.unknowns)


def multiply(comm, rows, block):
    whole, product = np.empty(rows.unknowns), np.empty_like(block)
    comm.Allgather(block, whole)
    comm.Reduce_scatter_block(rows.gram_times(whole), product)
    return product + block


def dot(comm, left, right):
    total = np.array(left @ right)
    comm.Allreduce(MPI.IN_PLACE, total)
    return float(total)


def solve(comm, rows, target):
    """Returns this rank's block of x, and the number of iterations."""
    solution, residual, direction = np.zeros_like(target), target.copy(), target.copy()
    norm = first_norm = dot(comm, residual, residual)
    iterations = 0
    while norm > TOLERANCE**2 * first_norm:
        product = multiply(comm, rows, direction)
        step = norm / dot(comm, direction, product)
        solution += step * direction
        residual -= step * product
        norm, last_norm = dot(comm, residual, residual), norm
        direction = residual + norm / last_norm * direction
        iterations += 1
    return solution, iterations


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--unknowns", type=int, default=16384)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    world = MPI.COMM_WORLD
    contenders = {"mpi4py": world, "hccl_mpi": hccl_mpi.Comm(world)}
    block = max(1, arguments.unknowns // world.size)
    rows = Rows(block * world.size, world.rank, world.size)
    answer = np.random.default_rng([1, world.rank]).normal(size=block)
    target = multiply(world, rows, answer)

    times = {name: [] for name in contenders}
    outcomes = {}
    for _ in range(max(1, arguments.repeats)):
        for name, comm in contenders.items():
            world.Barrier()
            start = MPI.Wtime()
            solution, iterations = solve(comm, rows, target)
            times[name].append(world.allreduce(MPI.Wtime() - start, MPI.MAX))
            outcomes[name] = iterations, world.allreduce(abs(solution - answer).max(), MPI.MAX)

    seconds = {name: statistics.median(each) for name, each in times.items()}
    correct = all(error < 1e-5 for _, error in outcomes.values())
    if world.rank == 0:
        print(f"{rows.unknowns} unknowns on {world.size} ranks of {MPI.get_vendor()[0]}")
        for name, (iterations, error) in outcomes.items():
            print(f"{name:>9}: {seconds[name]:.3f} s, {iterations} iterations, error {error:.1e}")
        stats = contenders["hccl_mpi"].stats()
        print(f"speed-up {seconds['mpi4py'] / seconds['hccl_mpi']:.2f}")
        print(f"{stats.calls} calls ran in hccl_mpi, {stats.fast_launches} as fast launches")
        print("the solution is correct" if correct else "the solution is WRONG")
    return 0 if correct else 1


if __name__ == "__main__":
    sys.exit(main())
