"""Checks that an op can reduce a buffer's elements."""

from typing import Any

from mpi4py import MPI

from hccl_mpi.arguments.buffer_spec import BufferSpec
from hccl_mpi.arguments.datatypes import datatype_for, unit_of_datatype
from hccl_mpi.errors import BadOp, BadType
from hccl_mpi.native import elements, lib
from hccl_mpi.native.elements import KERNEL_OPS, OPS_THAT_DO_NOT_REDUCE, PREDEFINED_OPS, Element
from hccl_mpi.result_codes import Fallback, Reason

_CODES = {getattr(MPI, name).handle: code for code, name in enumerate(PREDEFINED_OPS)}


def read_op(op: Any) -> int:
    if not isinstance(op, MPI.Op):
        raise BadType(
            f"op is {op!r:.80}, expected an MPI.Op such as MPI.SUM", error_class=MPI.ERR_OP
        )
    if op.handle in _CODES:
        return _CODES[op.handle]
    for name in OPS_THAT_DO_NOT_REDUCE:
        if op == getattr(MPI, name):
            raise BadOp(f"op is MPI.{name}, expected one that reduces")
    return elements.USER_OP if op.Is_commutative() else elements.ORDERED_USER_OP


def check_kernel(spec: BufferSpec, op: int) -> None:
    stored = spec.memory.unit.element if spec.memory.unit else spec.element
    element = stored if stored.is_swapped else spec.element  # Whatever datatype was named.
    named = spec.unit.flattened
    is_unknown = element == elements.STRUCTURED and named is not None and named.predefined
    if is_unknown and named.pair_value == lib.HCCL_NOT_A_PAIR:
        raise Fallback(Reason.NO_KERNEL, op)
    if spec.total and not lib.hccl_find_kernel(element.code, op):
        able = [
            name for code, name in enumerate(KERNEL_OPS) if lib.hccl_find_kernel(element.code, code)
        ]
        advice = f"one of {', '.join(able)}" if able else "numbers in this machine's byte order"
        name = spec.dtype_name if element == spec.element else element.name
        raise BadOp(
            f"op is {KERNEL_OPS[op]}, which {spec.name}'s dtype {name} lacks; expected {advice}"
        )


def pair_element(spec: BufferSpec, op: int) -> Element:
    """For MINLOC and MAXLOC: the code of the value, and the size of a value with its index."""
    flattened = spec.unit.flattened
    if flattened is None or flattened.pair_value == lib.HCCL_NOT_A_PAIR:
        raise Fallback(Reason.OTHER_PAIR, op)
    return Element(flattened.pair_value, lib.hccl_pair_bytes(flattened.pair_value))


def user_datatype(spec: BufferSpec) -> Any:
    """The `hccl_datatype` that a user's op is called with."""
    if spec.unit.flattened is not None:
        return spec.unit.flattened
    array = spec.memory.array
    if datatype := datatype_for(spec.element, None if array is None else array.dtype):
        return unit_of_datatype(spec.name, datatype).flattened
    raise BadOp(
        f"op is user-defined, and MPI has no datatype for {spec.name}'s dtype {spec.dtype_name}; "
        "expected [buffer, datatype]"
    )
