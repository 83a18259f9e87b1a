"""Tells csrc/python/known_objects.c about the objects of NumPy and mpi4py."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.datatypes import Unit, datatype_for, unit_of_datatype, unit_of_dtype
from hccl_mpi.arguments.dlpack import dtype_of_code
from hccl_mpi.arguments.predefined import mpi_locks_in_ops
from hccl_mpi.native import entry, lib
from hccl_mpi.native.elements import BFLOAT16, DATETIME, OPS_THAT_DO_NOT_REDUCE, PREDEFINED_OPS

_DLPACK_BFLOAT16 = (4, 16)


@cache
def register_objects() -> None:
    entry.learn_objects(
        *(np.ndarray, MPI.buffer, MPI.Datatype, MPI.Op),
        *(MPI.IN_PLACE, MPI.BOTTOM, MPI.DATATYPE_NULL),
        tuple(getattr(MPI, name) for name in PREDEFINED_OPS),
        tuple(getattr(MPI, name) for name in OPS_THAT_DO_NOT_REDUCE),
        _describe,
    )
    functions = _list_of_python_ops() if mpi_locks_in_ops() else None
    entry.learn_ops(MPI.Op.__reduce__, MPI.buffer.fromaddress, functions)


def _list_of_python_ops() -> list[Any] | None:
    """mpi4py has no name for it. Each entry is None or the function of an op."""

    def marker(*_: object) -> None:
        pass

    try:
        op = MPI.Op.Create(marker)
    except RuntimeError:  # The list is full.
        return [marker]
    found = [each for each in gc.get_referrers(marker) if isinstance(each, list)]
    op.Free()
    return found[0] if found else None


def _describe(notation: int, name: Any) -> tuple[int, int, int, int]:
    """(size, element, its size, the handle of its datatype), or zeros if C should decline."""
    try:
        unit, datatype = _DESCRIBERS[notation](name)
    except (TypeError, ValueError):
        return 0, 0, 0, 0
    return unit.size, *unit.element, datatype.handle if datatype else 0


def _of_dtype(dtype: np.dtype[Any] | None) -> tuple[Unit, MPI.Datatype]:
    if dtype is None or dtype.hasobject:
        raise TypeError
    unit = unit_of_dtype(dtype)
    if unit.element.is_swapped or unit.element == DATETIME:  # These need further checks.
        raise TypeError
    return unit, datatype_for(unit.element, dtype)


def _of_format(code: str) -> tuple[Unit, MPI.Datatype]:
    code = code.lstrip("@=<" if np.little_endian else "@=>")
    return _of_dtype(np.dtype({"Zf": "F", "Zd": "D", "Zg": "G"}.get(code, code)))


def _of_type_code(code: str) -> tuple[Unit, MPI.Datatype]:
    return unit_of_datatype("", code), MPI.Datatype.fromcode(code)


def _of_dlpack(code_and_bits: tuple[int, int]) -> tuple[Unit, MPI.Datatype]:
    if code_and_bits == _DLPACK_BFLOAT16:
        return Unit.dense(BFLOAT16, BFLOAT16.size), MPI.BFLOAT16_T
    return _of_dtype(dtype_of_code(*code_and_bits))


_DESCRIBERS: dict[int, Callable[[Any], tuple[Unit, MPI.Datatype]]] = {
    lib.NUMPY_DTYPE: _of_dtype,
    lib.BUFFER_FORMAT: _of_format,
    lib.TYPE_CODE: _of_type_code,
    lib.DLPACK_TYPE: _of_dlpack,
}
