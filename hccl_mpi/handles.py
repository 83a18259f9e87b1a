"""Moves a handle between two of mpi4py's objects, which keep their classes."""

from mpi4py import MPI

from hccl_mpi._native import ffi


def copy_handle(source: MPI.Comm | MPI.Request, target: MPI.Comm | MPI.Request) -> None:
    to, origin = (ffi.cast("void *", MPI._addressof(each)) for each in (target, source))
    ffi.memmove(to, origin, MPI._sizeof(source))
