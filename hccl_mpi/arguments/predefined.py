"""What an MPI header would tell csrc/mpi/datatype.c, and what else differs between MPIs."""

from functools import cache

from mpi4py import MPI

from hccl_mpi.errors import HcclError
from hccl_mpi.native import ffi, lib
from hccl_mpi.native.elements import (
    BFLOAT16,
    BYTE,
    KERNEL_TYPES,
    PACKED,
    STRUCTURED,
    Element,
    element_named,
)
from hccl_mpi.result_codes import Result

_COMBINERS = (
    *("named", "dup", "contiguous", "vector", "hvector", "indexed", "hindexed", "indexed_block"),
    *("hindexed_block", "subarray", "darray", "resized", "value_index"),
    *("f90_integer", "f90_real", "f90_complex"),
)
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_NAMES_OF_TYPESTRS = {"b1": "bool", "S1": "int8", "U1": "str"}
_LONG_DOUBLES = MPI.LONG_DOUBLE, MPI.C_LONG_DOUBLE_COMPLEX, MPI.CXX_LONG_DOUBLE_COMPLEX
_PAIRS = (
    (MPI.FLOAT_INT, MPI.FLOAT),
    (MPI.DOUBLE_INT, MPI.DOUBLE),
    (MPI.LONG_INT, MPI.LONG),
    (MPI.TWOINT, MPI.INT),
    (MPI.SHORT_INT, MPI.SHORT),
    (MPI.LONG_DOUBLE_INT, MPI.LONG_DOUBLE),
)


def register_datatypes() -> None:
    facts = {
        **{name: getattr(MPI, f"COMBINER_{name.upper()}") for name in _COMBINERS},
        "structure": MPI.COMBINER_STRUCT,
        "order_c": MPI.ORDER_C,
        "distribute_cyclic": MPI.DISTRIBUTE_CYCLIC,
        "distribute_none": MPI.DISTRIBUTE_NONE,
        "default_darg": MPI.DISTRIBUTE_DFLT_DARG,
        "byte_element": BYTE.code,
        "structured_element": STRUCTURED.code,
        "integer_elements": _codes_by_size("i"),
        "real_elements": _codes_by_size("f"),
        "complex_elements": _codes_by_size("c"),
    }
    named = _named_datatypes()
    if not lib.hccl_learn_datatypes(ffi.new("hccl_datatype_facts *", facts), named, len(named)):
        message = "this MPI cannot describe its datatypes, expected MPI 3.1 or later"
        raise HcclError(message, Result.NOT_SUPPORT)


def _named_datatypes() -> list[tuple[int, int, int, int]]:
    """A datatype that MPI lacks is null or has the handle 0. To ask about it would end the job."""
    elements = {
        each.handle: _element_of_typestr(each.typestr)
        for each in vars(MPI).values()
        if type(each) is MPI.Datatype and each and each.handle
    }
    elements[MPI.PACKED.handle] = PACKED
    elements[MPI.TWOINT.handle] = elements[MPI.INT.handle]
    for each in _LONG_DOUBLES:
        if elements.get(each.handle) == STRUCTURED:  # Else it is a double.
            name = "longdouble" if each == MPI.LONG_DOUBLE else "clongdouble"
            elements[each.handle] = element_named(name)
    if MPI.BFLOAT16_T:
        elements[MPI.BFLOAT16_T.handle] = BFLOAT16
    values = {pair.handle: elements[value.handle].code for pair, value in _PAIRS}
    not_a_pair = lib.HCCL_NOT_A_PAIR
    return [
        (handle, code, size, values.get(handle, not_a_pair))
        for handle, (code, size) in elements.items()
    ]


def _codes_by_size(kind: str) -> list[int]:
    return [_element_of_typestr(f"{kind}{1 << log2}").code for log2 in range(6)]


@cache
def _element_of_typestr(typestr: str) -> Element:
    """Fortran's reals of 16 bytes have the size of a long double, but another format."""
    if name := _NAMES_OF_TYPESTRS.get(typestr):
        return element_named(name)
    kind = _KINDS.get(typestr[:1])
    name = f"{kind}{8 * int(typestr[1:])}" if kind else ""
    return element_named(name) if name in KERNEL_TYPES else STRUCTURED


def mpi_locks_in_ops() -> bool:
    """Whether MPI holds its global lock while an op runs. See csrc/frontend/python/user_ops.c."""
    vendor, version = MPI.get_vendor()
    return not (vendor == "Open MPI" or (vendor == "MPICH" and version >= (4, 2)))
