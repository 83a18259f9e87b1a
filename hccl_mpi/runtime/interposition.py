"""Whether this process takes the calls of compiled code. drop_in/interposer.py sets it."""

import ctypes
import os
from functools import cache

PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "native", "_interposer.abi3.so")

address = 0  # Of csrc/interpose's `hccl_interposer`, if the calls are to run here.
why_not = ""  # For the summary.
is_demanded = False  # By HCCL_MPI_INTERPOSE=1.
is_needed = False  # While a compiled program is set up, whose calls have no other way in.


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(PATH)


def has_open_mpis_fortran() -> bool:
    return ctypes.c_bool.in_dll(library(), "hccl_has_open_mpis_fortran").value


def compiled_code_uses_mpi() -> bool:
    return bool(library().hccl_count_mpi_callers() > 1)


def threads_before_init() -> set[int]:
    """None unless we saw MPI_Init."""
    return set((ctypes.c_int * 256).in_dll(library(), "hccl_threads_before_init"))
