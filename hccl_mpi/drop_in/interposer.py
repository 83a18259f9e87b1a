"""Loads csrc/interpose, the library that takes the MPI calls of compiled code."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib.machinery import ExtensionFileLoader
from typing import Any

from hccl_mpi.drop_in.switches import wanted_interposition
from hccl_mpi.runtime import interposition

_AMD_GPUS = "/dev/kfd"
_Callback = ctypes.CFUNCTYPE(None)
_callbacks: list[object] = []  # C holds only their addresses.


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(interposition.PATH, os.RTLD_GLOBAL)
    loaded.hccl_mpi_library.restype = ctypes.c_char_p
    loaded.hccl_in_place_of.argtypes = ctypes.c_char_p, ctypes.c_void_p
    loaded.hccl_in_place_of.restype = ctypes.c_void_p
    return loaded


def offer_to_serve() -> None:
    """The calls run here if all ranks offer it."""
    has_other_gpus = os.path.exists(_AMD_GPUS) or os.environ.get("I_MPI_OFFLOAD", "0") != "0"
    interposition.is_demanded = bool(wanted_interposition())
    if has_other_gpus and not interposition.is_demanded:
        interposition.why_not = (
            "a buffer could be on a GPU of AMD or Intel. If none ever is, set HCCL_MPI_INTERPOSE=1"
        )
    else:
        interposition.address = ctypes.addressof(_Callback.in_dll(library(), "hccl_interposer"))


def interpose(after_init: Callable[[], None]) -> None:
    """For the libraries that Python loads from now on."""
    if wanted_interposition() is False:
        interposition.why_not = "HCCL_MPI_INTERPOSE is 0"
    elif "mpi4py.MPI" in sys.modules or hasattr(ctypes.CDLL(None), "MPI_Init"):
        interposition.why_not = "MPI, or a tool for it, was loaded before the launcher ran"
    else:
        _callbacks.append(callback := _Callback(after_init))
        slot = ctypes.c_void_p.in_dll(library(), "hccl_interposer")
        slot.value = ctypes.cast(callback, ctypes.c_void_p).value
        _inspect_after(ExtensionFileLoader, "create_module")
        _inspect_after(ctypes.CDLL, "__init__")
        _redirect_look_ups()
        offer_to_serve()


def _inspect_after(cls: type, name: str) -> None:
    """Each of these methods may load MPI, its Fortran bindings or a library with stubs for it."""
    load, inspect = getattr(cls, name), library().hccl_inspect_libraries

    @wraps(load)
    def method(*args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        inspect()
        return loaded

    setattr(cls, name, method)


def _redirect_look_ups() -> None:
    """numba-mpi and others take the functions from MPI's library itself."""
    look_up, in_place_of = ctypes.CDLL.__getitem__, library().hccl_in_place_of

    @wraps(look_up)
    def method(self: ctypes.CDLL, name: Any) -> Any:
        function = look_up(self, name)
        if isinstance(name, str) and name.startswith("MPI_"):
            address = ctypes.c_void_p.from_buffer(function)
            address.value = in_place_of(name.encode(), address)
        return function

    ctypes.CDLL.__getitem__ = method  # type: ignore[method-assign]
