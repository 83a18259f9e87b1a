"""Run with python -m hccl_mpi."""

import gc
import os
from pathlib import Path

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
gc.disable()  # Free must give everything back by itself.


def cycle(count):
    for number in range(count):
        comm = world.Dup() if number % 2 else world.Split(0, -world.rank)
        # The last call lets one rank run ahead and free while the other still reads.
        assert comm.allreduce(number) == number * comm.size
        assert (comm.bcast(np.full(2000, number), root=number // 2 % 2) == number).all()
        comm.Free()


def resources():
    gc.collect()
    mappings = Path("/proc/self/maps").read_text().count("\n")
    kilobytes = (
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 10
    )
    return np.array([len(os.listdir("/proc/self/fd")), mappings, kilobytes])


cycle(2500)  # Resident memory rises once, by about 1.5 MiB, before it levels off.
before = resources()
cycle(2000)
growth = resources() - before
assert (growth <= [0, 8, 500]).all(), f"descriptors, mappings and KiB grew by {growth}"

held = [world.Dup() for _ in range(1500)]
for number, comm in enumerate(held):
    assert comm.allreduce(number) == number * world.size and comm.stats().calls == 1
for comm in held:
    comm.Free()
assert resources()[0] == before[0]
