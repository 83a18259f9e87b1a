"""What one count of a buffer stands for."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.elements import BFLOAT16, BYTE, STRUCTURED, Element, element_of
from hccl_mpi.errors import BadType, BadValue


class Unit(NamedTuple):
    element: Element
    size: int
    extent: int
    reach: range  # The offsets that one unit touches.
    gapless: bool  # Its bytes lie side by side, in order.

    @classmethod
    def dense(cls, element: Element, size: int) -> "Unit":
        return cls(element, size, size, range(size), True)


@lru_cache(maxsize=256)
def unit_of_dtype(dtype: np.dtype[Any]) -> Unit:
    return Unit.dense(element_of(dtype), dtype.itemsize)


def as_datatype(name: str, given: Any) -> MPI.Datatype:
    if isinstance(given, str):
        try:
            given = MPI.Datatype.fromcode(given)
        except ValueError:
            raise BadValue(f"{name} names the datatype {given!r}, expected a type code") from None
    if not isinstance(given, MPI.Datatype):
        raise BadType(f"{name} has the datatype {given!r:.80}, expected an MPI.Datatype")
    if not given:
        raise BadValue(
            f"{name} has the null datatype, expected a live one", error_class=MPI.ERR_TYPE
        )
    return given


@cache
def _unit_keyval() -> int:
    """Made on first use: MPI may not have started when this is imported."""
    return MPI.Datatype.Create_keyval()


_predefined_units: dict[int, Unit] = {}


def unit_of_datatype(datatype: MPI.Datatype) -> Unit:
    unit = _predefined_units.get(datatype.handle) or datatype.Get_attr(_unit_keyval())
    if isinstance(unit, Unit):
        return unit
    start, span = datatype.Get_true_extent()
    size, extent = datatype.Get_size(), datatype.Get_extent()[1]
    if datatype.is_predefined:
        unit = Unit(_predefined_element(datatype), size, extent, range(span), size == extent)
        _predefined_units[datatype.handle] = unit
    else:
        element, gapless = _decode(datatype)
        unit = Unit(element, size, extent, range(start, start + span), gapless)
        datatype.Set_attr(_unit_keyval(), unit)
    return unit


def _predefined_element(datatype: MPI.Datatype) -> Element:
    if datatype == MPI.BFLOAT16_T:
        return BFLOAT16
    if datatype == MPI.TWOINT:
        return element_of(np.dtype(np.intc))
    if datatype.Get_size() == 1 and datatype.typestr not in ("b1", "u1"):
        return element_of(np.dtype(np.int8))
    try:
        return STRUCTURED if datatype.typestr[:1] == "V" else element_of(np.dtype(datatype.typestr))
    except TypeError:
        return STRUCTURED


def _decode(datatype: MPI.Datatype) -> tuple[Element, bool]:
    """The one kind of element that it is made of, else STRUCTURED; and whether it is gapless."""
    combiner = datatype.Get_envelope()[-1]
    parts = datatype.Get_contents()[-1]
    units = [unit_of_datatype(part) for part in parts]
    for part in parts:
        part.free()
    elements = {unit.element for unit in units if unit.size}
    if all(element.size == 1 for element in elements) and len(elements) > 1:
        elements = {STRUCTURED if STRUCTURED in elements else BYTE}
    gapless = combiner in (MPI.COMBINER_CONTIGUOUS, MPI.COMBINER_DUP) and units[0].gapless
    return elements.pop() if len(elements) == 1 else STRUCTURED, gapless
