"""Whether this process takes the calls of compiled code. drop_in/interposer.py sets it."""

import ctypes
import os

PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "native", "_interposer.abi3.so")

address = 0  # Of csrc/interpose's `hccl_interposer`, if the calls are to run here.
why_not = ""  # For the summary.
is_needed = False  # While a compiled program is set up, whose calls have no other way in.


def has_open_mpis_fortran() -> bool:
    return ctypes.c_bool.in_dll(ctypes.CDLL(PATH), "hccl_has_open_mpis_fortran").value
