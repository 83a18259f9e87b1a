"""Diffuses heat over a plate that is cut into tiles: mpirun -n 6 python halo_exchange.py

Each step swaps a tile's edges with its four neighbours in one batch, so their order does not
matter. Columns are strided views, and a missing neighbour is MPI.PROC_NULL.
"""

import argparse
import sys

import numpy as np
from mpi4py import MPI

import hccl_mpi

TILE = 64


def relax(padded):
    neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    padded[1:-1, 1:-1] = neighbours / 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    rows, columns = MPI.Compute_dims(MPI.COMM_WORLD.size, 2)
    grid = MPI.COMM_WORLD.Create_cart([rows, columns])
    (up, down), (left, right) = grid.Shift(0, 1), grid.Shift(1, 1)
    comm = hccl_mpi.Comm(grid)

    plate = np.random.default_rng(0).random((rows * TILE, columns * TILE))
    own = tuple(slice(TILE * index, TILE * (index + 1)) for index in grid.coords)
    tile, inner = np.pad(plate[own], 1), slice(1, -1)
    edges = [tile[1, inner], tile[-2, inner], tile[inner, 1], tile[inner, -2]]
    halos = [tile[0, inner], tile[-1, inner], tile[inner, 0], tile[inner, -1]]
    sends = list(zip(edges, [up, down, left, right], strict=True))
    receives = list(zip(halos, [up, down, left, right], strict=True))
    for _ in range(steps):
        comm.batch_send_recv(sends, receives)
        relax(tile)

    whole = np.pad(plate, 1)
    for _ in range(steps):
        relax(whole)
    if not comm.allreduce(np.array_equal(tile[inner, inner], whole[inner, inner][own]), MPI.LAND):
        sys.exit("the tiles differ from the plate computed in one piece")
    if comm.rank == 0:
        print(f"{rows} x {columns} tiles, {steps} steps: matches the plate computed in one piece")


if __name__ == "__main__":
    main()
