"""Programs that hang or stall, as users write them. Tests find a line by the comment at its end."""

import os
import sys
import time

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank, size = comm.Get_rank(), comm.Get_size()
values = np.zeros(1 << 18)


def receive_first():
    comm.Recv(values, (rank + 1) % size, 7)  # receives


def await_finished():
    if rank == size - 1:
        comm.recv(source=0)  # awaits


def split_alone():
    if rank == 0:
        comm.Split(0)  # splits
    comm.Allreduce(MPI.IN_PLACE, values)  # sums


def stay_inside_mpi():
    window = MPI.Win.Create(values, comm=comm)
    if rank == 0:
        window.Fence()  # fences
    MPI.File.Open(comm, os.devnull)  # opens


def sleep():
    time.sleep(60)  # sleeps


def keep_gil():
    sum(range(10**12))  # computes


def keep_gil_from_impatient_threads():
    sys.setswitchinterval(1e-5)
    sum(range(10**12))  # holds out


def poll():
    request = comm.Irecv(values, 1)
    while not request.Test():
        pass


def be_absent(how):
    comm.Barrier()
    os.write(1, f"rank {rank} is process {os.getpid()}\n".encode())
    if rank == size - 1:
        globals()[how]()  # is absent
    if rank == 0 and size > 2:
        comm.Recv(values, size - 1)  # expects
    comm.Barrier()  # meets


def transfer_slowly():
    """The send passes us by, so only the network shows that it is under way."""
    import ctypes

    if rank == 0:
        handle, request = ctypes.c_size_t, MPI.Request()
        message = ctypes.c_void_p(values.ctypes.data), values.size, handle(MPI.DOUBLE.handle), 1, 0
        place = ctypes.c_void_p(MPI._addressof(request))
        ctypes.CDLL(MPI.__file__).PMPI_Isend(*message, handle(comm.handle), place)
        comm.recv(source=1)
        request.Wait()
    else:
        comm.Recv(values, 0)
        comm.send(None, 0)


globals()[sys.argv[1]](*sys.argv[2:])
