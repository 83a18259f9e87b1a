"""The handles inside mpi4py's objects."""

from typing import Any

from mpi4py import MPI

from hccl_mpi.native import entry, ffi


def handle_address(owner: MPI.Comm | MPI.Request | MPI.Op) -> Any:
    return ffi.cast("void *", entry.address_of_handle(owner))


def copy_handle(source: MPI.Comm | MPI.Request, target: MPI.Comm | MPI.Request) -> None:
    """The two keep their classes."""
    ffi.memmove(handle_address(target), handle_address(source), MPI._sizeof(source))
