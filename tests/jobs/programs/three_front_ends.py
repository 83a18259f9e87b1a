"""Each rank makes the same calls by another front end. Pass situations.c as a library."""

import ctypes
import sys

import numpy as np
from mpi4py import MPI

import hccl_mpi

compiled = ctypes.CDLL(sys.argv[1])
world = MPI.COMM_WORLD


def through_c(comm, values):
    values[0] = compiled.sum_in_c(comm.py2f(), int(values[0]))


def through_ctypes(comm, values):
    handles = (ctypes.c_void_p(each.handle) for each in (MPI.INT, MPI.SUM, comm))
    compiled.MPI_Allreduce(ctypes.c_void_p(int(MPI.IN_PLACE)), values.ctypes, 1, *handles)


DOORS = (
    lambda comm, values: comm.Allreduce(MPI.IN_PLACE, values),
    lambda comm, values: MPI.Intracomm(comm).Allreduce(MPI.IN_PLACE, values),
    lambda comm, values: MPI.Comm.fromhandle(comm.handle).Allreduce(MPI.IN_PLACE, values),
    through_c,
    through_ctypes,
)


def meet(comm):
    for turn in range(len(DOORS)):
        DOORS[(turn + world.rank) % len(DOORS)](comm, values := np.ones(1, np.intc))
        assert values == comm.size


def either(comm):
    return MPI.Intracomm(comm) if world.rank % 2 else comm


meet(world)
assert world.stats().calls == len(DOORS)
for make in (lambda comm: comm.Dup()), (lambda comm: comm.Split(world.rank // 2)):
    meet(child := make(either(world)))
    child.Free()
child, request = either(world).Idup()
request.Wait()
meet(child)
either(world).Iallreduce(MPI.IN_PLACE, values := np.ones(99999)).Wait()
assert (values == world.size).all()

# Both hand this to MPI, after comparing the calls.
add = MPI.Op.Create(lambda a, b, _: np.add(np.frombuffer(a), v := np.frombuffer(b), out=v), True)
either(world).Allreduce(MPI.IN_PLACE, values := np.ones(1 << 21), add)
assert (values == world.size).all() and sum(world.stats().handed_to_mpi.values()) == 1

# An agreement may overtake a collective.
flag = np.array([3 if world.rank else 6], np.intc)
if world.rank == 0:
    request = world.Iagree(flag)
world.Barrier()
if world.rank:
    request = world.Iagree(flag)
request.Wait()
assert flag == 2

# Keywords stay with their Comm, and one without any takes the handle's calls.
private = hccl_mpi.Comm(world, buffer_size=4096)
meet(world)
meet(wrapper := hccl_mpi.Comm(world))
assert (private.stats().calls, wrapper.stats().calls) == (0, len(DOORS))
print("all met")
