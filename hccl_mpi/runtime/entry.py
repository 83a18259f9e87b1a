"""Connects the extension to mpi4py's MPI and to Python's objects. Importing it starts nothing."""

import inspect
import sys
from functools import cache
from types import ModuleType
from typing import Any, Protocol

import numpy as np
from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.arguments.predefined import teach_datatypes
from hccl_mpi.elements import KERNEL_OPS, element_of
from hccl_mpi.errors import HcclError
from hccl_mpi.problems import Result
from hccl_mpi.schedule.collectives import Collective

# The files of csrc/python put their functions here: cffi cannot pass Python objects.
native: Any = ModuleType("hccl_mpi._entry")
lib.hccl_add_entry(id(native))

# As in csrc/python/arguments.h.
_ROLES = {"sendbuf": 0, "recvbuf": 1, "buf": 1, "recvcounts": 2, "op": 3, "root": 4}
_COMMON_TYPE_CODES = "dfliqBb?DFhHILQe"


class BoundCall(Protocol):
    """See csrc/python/bound_call.c."""

    ended: bool
    failed: bool

    def run(self) -> None: ...
    def wait(self) -> None: ...
    def poll(self) -> bool: ...


@cache
def connect() -> None:
    facts = {
        "handle_bytes": MPI._sizeof(MPI.Comm),
        "any_source": MPI.ANY_SOURCE,
        "any_tag": MPI.ANY_TAG,
        "failure_code": MPI.ERR_OTHER,
        "byte": MPI.BYTE.handle,
        "bitwise_xor": MPI.BXOR.handle,
        "comm_self": MPI.COMM_SELF.handle,
    }
    if missing := lib.hccl_load_mpi(MPI.__file__.encode(), ffi.new("hccl_mpi_facts *", facts)):
        message = f"this MPI lacks {ffi.string(missing).decode()}, expected MPI 3.1 or later"
        raise HcclError(message, Result.NOT_SUPPORT)
    teach_datatypes()
    _teach_vocabulary()


def _teach_vocabulary() -> None:
    def row(name: Any, dtype: np.dtype[Any]) -> tuple[Any, int, int]:
        return name, element_of(dtype).code, dtype.itemsize.bit_length() - 1

    dtypes = [np.dtype(code) for code in _COMMON_TYPE_CODES]
    if ml_dtypes := sys.modules.get("ml_dtypes"):
        dtypes.append(np.dtype(ml_dtypes.bfloat16))
    datatypes = {
        id(datatype): datatype
        for datatype in (MPI.DOUBLE, MPI.FLOAT, *vars(MPI).values())
        if isinstance(datatype, MPI.Datatype)
        and datatype
        and datatype.typechar in _COMMON_TYPE_CODES
    }
    formats = {code: code for code in _COMMON_TYPE_CODES} | {"Zf": "F", "Zd": "D"}
    native.learn_vocabulary(
        np.ndarray,
        MPI.IN_PLACE,
        [getattr(MPI, name) for name in KERNEL_OPS],
        [row(dtype, dtype) for dtype in dtypes],
        [row(datatype, np.dtype(datatype.typechar)) for datatype in datatypes.values()],
        [row(name.encode(), np.dtype(code)) for name, code in formats.items()],
    )


@cache
def admit_bfloat16() -> None:
    """For programs that import ml_dtypes after their first communicator."""
    _teach_vocabulary()


def fast_method(cls: type, collective: Collective, name: str) -> Any:
    """The method in C that falls back on the class's own of that name. It reads `self._route`."""
    checked = vars(cls)[name]
    _, *parameters = inspect.signature(checked).parameters.values()
    listed = ", ".join(
        each.name + {"op": "=...", "root": "=0", "recvcounts": "=None"}.get(each.name, "")
        for each in parameters
    )
    return native.make_method(
        cls,
        collective,
        name != collective.method,
        checked,
        name,
        f"{name}($self, /, {listed})\n--\n\n{checked.__doc__}",
        [(sys.intern(each.name), _ROLES[each.name]) for each in parameters],
        sum(each.default is each.empty for each in parameters),
    )
