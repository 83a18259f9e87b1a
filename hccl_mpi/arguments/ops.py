"""Checks that an op can reduce a buffer's elements."""

from typing import Any

from mpi4py import MPI

from hccl_mpi import elements
from hccl_mpi._native import lib
from hccl_mpi.arguments.datatypes import datatype_for, unit_of_datatype
from hccl_mpi.arguments.memory import HandOver
from hccl_mpi.arguments.sides import Side
from hccl_mpi.arguments.vocabulary import OPS_THAT_DO_NOT_REDUCE
from hccl_mpi.elements import KERNEL_OPS, PREDEFINED_OPS, Element
from hccl_mpi.errors import BadOp, BadType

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


def check_kernel(side: Side, op: int) -> None:
    stored = side.memory.unit.element if side.memory.unit else side.element
    element = stored if stored.is_swapped else side.element  # Whatever datatype was named.
    named = side.unit.flattened
    is_unknown = element == elements.STRUCTURED and named is not None and named.predefined
    if is_unknown and named.pair_value == lib.HCCL_NOT_A_PAIR:
        raise HandOver("predefined datatype with no kernel", op)
    if side.total and not lib.hccl_find_kernel(element.code, op):
        able = [
            name for code, name in enumerate(KERNEL_OPS) if lib.hccl_find_kernel(element.code, code)
        ]
        advice = f"one of {', '.join(able)}" if able else "numbers in this machine's byte order"
        name = side.dtype_name if element == side.element else element.name
        raise BadOp(
            f"op is {KERNEL_OPS[op]}, which {side.name}'s dtype {name} lacks; expected {advice}"
        )


def pair_element(side: Side, op: int) -> Element:
    """For MINLOC and MAXLOC: the code of the value, and the size of a value with its index."""
    flattened = side.unit.flattened
    if flattened is None or flattened.pair_value == lib.HCCL_NOT_A_PAIR:
        raise HandOver("MINLOC or MAXLOC of another datatype than MPI's six pairs", op)
    return Element(flattened.pair_value, lib.hccl_pair_bytes(flattened.pair_value))


def user_datatype(side: Side) -> Any:
    """The `hccl_datatype` that a user's op is called with."""
    if side.unit.flattened is not None:
        return side.unit.flattened
    array = side.memory.array
    if datatype := datatype_for(side.element, None if array is None else array.dtype):
        return unit_of_datatype(side.name, datatype).flattened
    raise BadOp(
        f"op is user-defined, and MPI has no datatype for {side.name}'s dtype {side.dtype_name}; "
        "expected [buffer, datatype]"
    )
