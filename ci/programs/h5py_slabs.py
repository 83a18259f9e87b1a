"""Writes columns of one HDF5 file collectively, and reads rows back. The argument is how often."""

import sys

import h5py
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
whole = np.arange(256.0 * 256).reshape(256, 256)
own = slice(comm.rank * 256 // comm.size, (comm.rank + 1) * 256 // comm.size)
for _ in range(int(sys.argv[1])):
    with h5py.File("slabs.h5", "w", driver="mpio", comm=comm) as file:
        for step in range(10):
            dataset = file.create_dataset(f"step{step}", whole.shape, whole.dtype)
            with dataset.collective:
                dataset[:, own] = whole[:, own] + step
    with h5py.File("slabs.h5", "r", driver="mpio", comm=comm) as file:
        assert (file["step9"][own] == whole[own] + 9).all()
if comm.rank == 0:
    print("right")
