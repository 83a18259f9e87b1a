"""Sums gradients while the backward pass goes on: mpirun -n 2 python gradient_overlap.py

Each rank has its share of a batch. The backward pass of a small network yields the last layer's
gradient first, so that one can be summed over the ranks while the others are being computed.
Overlap needs a spare core for each rank, or a network that is slower than the processor.
"""

import argparse
import statistics
import sys

import numpy as np
from mpi4py import MPI

import hccl_mpi

LAYERS = 6
WIDTH = 512
SAMPLES_PER_RANK = 64


def backward(weights, samples):
    """Yields the gradients of half the squared output, from the last layer to the first."""
    activations = [samples]
    for weight in weights:
        activations.append(np.tanh(activations[-1] @ weight))
    error = activations[-1]
    for layer in reversed(range(LAYERS)):
        error = error * (1 - activations[layer + 1] ** 2)
        yield activations[layer].T @ error
        error = error @ weights[layer].T


def blocking(comm, gradients):
    gradients = list(gradients)
    for gradient in gradients:
        comm.Allreduce(MPI.IN_PLACE, gradient)
    return gradients


def overlapped(comm, gradients):
    started = [(gradient, comm.Iallreduce(MPI.IN_PLACE, gradient)) for gradient in gradients]
    for _, request in started:
        request.Wait()
    return [gradient for gradient, _ in started]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15)
    steps = max(1, parser.parse_args().steps)

    world, comm = MPI.COMM_WORLD, hccl_mpi.COMM_WORLD
    random = np.random.default_rng(0)
    weights = random.normal(scale=WIDTH**-0.5, size=(LAYERS, WIDTH, WIDTH))
    batch = random.normal(size=(world.size, SAMPLES_PER_RANK, WIDTH))
    expected = list(backward(weights, batch.reshape(-1, WIDTH)))

    ways = {
        "MPI, Allreduce afterwards": (blocking, world),
        "MPI, Iallreduce meanwhile": (overlapped, world),
        "hccl_mpi, Allreduce afterwards": (blocking, comm),
        "hccl_mpi, Iallreduce meanwhile": (overlapped, comm),
    }
    seconds = {name: [] for name in ways}
    for _ in range(steps):
        for name, (way, on) in ways.items():
            world.Barrier()
            began = MPI.Wtime()
            sums = way(on, backward(weights, batch[world.rank]))
            seconds[name].append(world.allreduce(MPI.Wtime() - began, MPI.MAX))
            if not world.allreduce(np.allclose(sums, expected), MPI.LAND):
                sys.exit(f"{name}: the sums differ from the gradients of the whole batch")
    if world.rank == 0:
        for name, times in seconds.items():
            print(f"{name:<32}{1e3 * statistics.median(times):8.1f} ms a step")
        print("each matches the gradients of the whole batch")


if __name__ == "__main__":
    main()
