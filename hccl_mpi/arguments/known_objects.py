"""Tells csrc/frontend/python about the objects of NumPy and mpi4py."""

import gc
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.cuda_arrays import arrays_at, stream_of, viewed_memory
from hccl_mpi.arguments.dlpack import BFLOAT16_TYPE, dtype_of_code
from hccl_mpi.arguments.memory import as_array
from hccl_mpi.native import entry, lib
from hccl_mpi.native.elements import BFLOAT16, DATETIME, KERNEL_TYPES, Element, element_of

# The size, the element's code and size, the handle of their datatype, whether their bytes are
# swapped, and their name where the code does not say it all.
Description = tuple[int, int, int, int, bool, str]

_DTYPES_OF_FORMATS = {"Zf": "F", "Zd": "D", "Zg": "G", "u": "U1"}  # Where NumPy has other codes.
_UNKNOWN = 0, 0, 0, 0, False, ""
# Even where MPICH lets go of its global lock for an op, it keeps one that every test needs.
_OPS_HOLD_A_LOCK = MPI.get_vendor()[0] != "Open MPI"

# If mpi4py was imported just now, its list of ops is among these. A search of all objects would
# cost a large program more than the rest of the set-up.
_young_tables = [
    each
    for each in (gc.get_objects(0) if _OPS_HOLD_A_LOCK else ())
    if type(each) is list and len(each) in range(8, 1000) and each[0] is each[-1] is None
]


@cache
def register_objects() -> None:
    entry.learn_objects(
        *(np.ndarray, MPI.buffer, MPI.Datatype, MPI.Op, MPI.Status, np.integer),
        *(MPI.Request, MPI.Prequest, MPI.Request.__basicsize__),
        *(MPI.IN_PLACE, MPI.BOTTOM, MPI.Exception, _describe, as_array),
        *(viewed_memory, arrays_at, stream_of),
    )
    functions = _list_of_python_ops() if _OPS_HOLD_A_LOCK else None
    _young_tables.clear()  # Some may be the program's.
    entry.learn_ops(MPI.Op.__reduce__, MPI.buffer.fromaddress, functions)


def _list_of_python_ops() -> list[Any] | None:
    """mpi4py has no name for it. Each entry is None or the function of an op."""

    def marker(*_: object) -> None:
        pass

    try:
        op = MPI.Op.Create(marker)
    except RuntimeError:  # The list is full.
        return [marker]
    found = [each for each in _young_tables if id(marker) in map(id, each)]
    found = found or [each for each in gc.get_referrers(marker) if isinstance(each, list)]
    op.Free()
    return found[0] if found else None


def _describe(notation: int, name: Any) -> Description:
    try:
        if notation == lib.TYPE_CODE:
            return 0, 0, 0, MPI.Datatype.fromcode(name).handle, False, ""
        if notation == lib.BUFFER_FORMAT:
            code = name.lstrip("@=<" if np.little_endian else "@=>")
            return _of_dtype(np.dtype(_DTYPES_OF_FORMATS.get(code, code)))
    except (TypeError, ValueError):
        return _UNKNOWN
    if notation == lib.NUMPY_DTYPE:
        return _of_dtype(name)
    if name == BFLOAT16_TYPE:
        return BFLOAT16.size, *BFLOAT16, _handle_for(BFLOAT16, np.dtype("V2")), False, ""
    return _of_dtype(dtype_of_code(*name))


def _of_dtype(dtype: np.dtype[Any] | None) -> Description:
    if dtype is None or dtype.hasobject:
        return _UNKNOWN
    element = element_of(dtype)
    name = element.name if element.is_swapped else str(dtype) if element == DATETIME else ""
    return dtype.itemsize, *element, _handle_for(element, dtype), element.is_swapped, name


def _handle_for(element: Element, dtype: np.dtype[Any]) -> int:
    """Of the datatype that a user's op is called with, or 0 if MPI has none."""
    datatype = MPI.DATATYPE_NULL
    if element == BFLOAT16:
        datatype = MPI.BFLOAT16_T
    elif dtype.str[1:] in ("S1", "U1"):
        datatype = MPI.CHAR if dtype.kind == "S" else MPI.WCHAR
    elif element.name in (*KERNEL_TYPES, "longdouble", "clongdouble"):
        try:
            datatype = MPI.Datatype.fromcode(dtype.char)
        except ValueError:
            return 0
    return datatype.handle if datatype else 0
