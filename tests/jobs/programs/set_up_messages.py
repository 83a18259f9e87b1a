"""Counts what the first set-up sends. MPI's Allgathers and their kin may send to every rank."""

from collections import Counter

from mpi4py import MPI

import hccl_mpi
import hccl_mpi.api
from hccl_mpi.native import entry

calls = Counter()


def counted(name):
    method = vars(MPI.Comm)[name]

    def count(*args, **kwargs):
        calls[name] += 1
        return method(*args, **kwargs)

    return count


for name in vars(MPI.Comm).copy():
    if any(word in name.lower() for word in ("send", "gather", "scatter", "alltoall", "reduce")):
        entry.set_class_attribute(MPI.Comm, name, counted(name))

comm = hccl_mpi.Comm(MPI.COMM_WORLD, links="p2p")
rounds = (comm.size - 1).bit_length()
assert set(calls) == {"Isend", "Allreduce", "Iallreduce"}, calls
assert calls["Isend"] <= 3 * rounds and calls["Allreduce"] + calls["Iallreduce"] <= 4, calls
assert comm.allgather(comm.rank) == list(range(comm.size))
print("counted")
