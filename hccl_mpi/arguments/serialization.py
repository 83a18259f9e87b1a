"""How an object travels: in a header of fixed size, and what does not fit as a payload after it.

Each rank chooses the form of its own object, and the header says which it chose.
"""

import marshal
from struct import Struct
from typing import Any

import numpy as np
from mpi4py import MPI

HEADER_BYTES = 256
LONGEST_INLINE = HEADER_BYTES - 18

# Two readings of a header. A short pickle lies inline, and its form and length are 0.
# In all other forms the inline field is empty. The last byte is left for a reduction's op.
INLINE = Struct(f"16x{LONGEST_INLINE + 1}px")
HEADER = Struct(f"=qq8x{HEADER_BYTES - 25}sx")  # The form, the payload's length and the metadata.

PICKLE, ARRAY, FLOAT, INT = -1, -2, -3, -4
_NUMBERS: dict[int, tuple[type, Struct]] = {
    FLOAT: (float, Struct("=24xd")),
    INT: (int, Struct("=24xq")),
    -5: (bool, Struct("=24x?")),
    -6: (np.float64, Struct("=24xd")),
    -7: (np.int64, Struct("=24xq")),
}
_NUMBER_FORMS = {kind: (form, Struct(each.format[-1])) for form, (kind, each) in _NUMBERS.items()}
_MOST_DIMENSIONS = 16  # So that the shape fits in the metadata.

dumps, loads = MPI.pickle.dumps, MPI.pickle.loads
_pack, _pack_inline, _ndarray = HEADER.pack, INLINE.pack, np.ndarray


def serialize(obj: Any, longest_inline: int = LONGEST_INLINE) -> tuple[bytes, Any]:
    """Returns the header and the payload."""
    if type(obj) is _ndarray and _is_plain(obj):
        metadata = marshal.dumps((obj.dtype.char, obj.shape, not obj.flags.c_contiguous), 2)
        return _pack(ARRAY, obj.nbytes, metadata), bytes_of(obj)
    data = dumps(obj)
    if len(data) <= longest_inline:
        return _pack_inline(data), b""
    return _pack(PICKLE, len(data), b""), data


def serialize_operand(obj: Any) -> tuple[bytes, Any]:
    """As `serialize`, with numbers in a form that shows every rank that they are numbers."""
    known = _NUMBER_FORMS.get(type(obj))
    if known is None or (known[0] == INT and obj.bit_length() > 63):
        return serialize(obj)
    return _pack(known[0], 0, known[1].pack(obj)), b""


def _is_plain(array: np.ndarray[Any, Any]) -> bool:
    """Whether a pickle would keep nothing but the type code, the shape, the order and the bytes."""
    dtype, flags = array.dtype, array.flags
    return bool(
        dtype.isbuiltin == 1
        and dtype.kind in "biufc"
        and flags.forc
        and flags.writeable
        and array.size
        and 0 < array.ndim <= _MOST_DIMENSIONS
    )


def bytes_of(array: np.ndarray[Any, Any]) -> memoryview:
    return array.ravel("A").view(np.uint8).data


def array_for(metadata: bytes, memory: Any = None) -> np.ndarray[Any, Any]:
    code, shape, fortran = marshal.loads(metadata)
    return np.ndarray(shape, code, memory, order="F" if fortran else "C")


def deserialize(header: bytes | bytearray, payload: Any) -> Any:
    """The object shares no memory with the payload."""
    form, _, metadata = HEADER.unpack(header)
    if form == PICKLE:
        return loads(payload)
    if form == ARRAY:
        return array_for(metadata, payload).copy("A")
    if form == 0:
        return loads(INLINE.unpack(header)[0])
    kind, number = _NUMBERS[form]
    return kind(*number.unpack_from(header))
