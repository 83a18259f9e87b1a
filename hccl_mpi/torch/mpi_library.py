"""Finds the MPI that mpi4py would load, without starting it."""

import ctypes
import importlib.util
from functools import cache

INSTALL_MPICH = "pip install mpich"


@cache
def library() -> ctypes.CDLL:
    try:
        spec = importlib.util.find_spec("mpi4py.MPI")
        return ctypes.CDLL(spec.origin if spec else "libmpi.so")
    except (OSError, RuntimeError) as error:
        raise RuntimeError(
            f"hccl_mpi found no MPI library. Load your cluster's, or run: {INSTALL_MPICH}"
        ) from error


def size_of_started_job() -> int:
    """0 before MPI_Init."""
    has_started = ctypes.c_int()
    library().MPI_Initialized(ctypes.byref(has_started))
    if not has_started.value:
        return 0
    from mpi4py import MPI

    return MPI.COMM_WORLD.Get_size()


def is_open_mpi() -> bool:
    return hasattr(library(), "ompi_mpi_comm_self")
