"""Things that go wrong on the direct path. Each rank prints one line of JSON."""

import json
import os
import sys
import time

import numpy as np
from gpu_arrays import GpuArray, count, failing
from mpi4py import MPI

import hccl_mpi

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
LENGTH = 1 << 20


def sum_is_right(comm):
    array = GpuArray(np.full(LENGTH, RANK + 1, np.float32))
    comm.Allreduce(MPI.IN_PLACE, array)
    return bool((array.get() == SIZE * (SIZE + 1) // 2).all())


def error_of(call, *arguments):
    try:
        call(*arguments)
    except hccl_mpi.HcclError as error:
        return {"error": type(error).__name__, "message": str(error)}
    return {"error": None}


def two_sums(comm):
    right = [sum_is_right(comm) for _ in range(2)]
    return {"right": all(right), "explanation": str(comm.explain("Allreduce", 4 * LENGTH))}


def failed_set_up(comm, function, error):
    array = GpuArray(np.zeros(LENGTH, np.float32))
    with failing(function, int(error), times=-(RANK == 1)):
        comm.Allreduce(MPI.IN_PLACE, array)
    return two_sums(comm)


def wrong_sums(comm):
    os.environ["STAND_IN_MISCOMPUTES"] = str(int(RANK == 1))
    return two_sums(comm)


def memory(comm):
    array = GpuArray(np.zeros(5 * LENGTH, np.float32))
    comm.Allreduce(MPI.IN_PLACE, array)
    return {"bytes": count("peak_device_bytes") - array.memory.size, "contexts": count("contexts")}


def failed_step(comm, function, error):
    sum_is_right(comm)
    other, array = comm.Dup(), GpuArray(np.zeros(LENGTH, np.float32))
    with failing(function, int(error), after=1, times=int(RANK == 1)):
        outcome = error_of(comm.Allreduce, MPI.IN_PLACE, array)
    return outcome | {"other": two_sums(other)}


def mismatch(comm, length):
    sum_is_right(comm)
    array = GpuArray(np.zeros(int(length) if RANK == 1 else LENGTH, np.float32))
    return error_of(comm.Allreduce, MPI.IN_PLACE, array)


def absence(comm):
    sum_is_right(comm)
    impatient = hccl_mpi.Comm(MPI.COMM_WORLD.Dup(), gpu_path="direct", timeout=0.5)
    time.sleep(2 * (RANK == 1))
    return error_of(sum_is_right, impatient)


name, *arguments = sys.argv[1:]
comm = hccl_mpi.Comm(MPI.COMM_WORLD.Dup(), gpu_path="direct", buffer_size=2 << 20)
report = globals()[name](comm, *arguments)
print(json.dumps(report | {"direct_calls": comm.stats().direct_gpu_calls}), flush=True)
