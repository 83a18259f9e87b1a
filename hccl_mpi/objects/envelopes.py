"""How an object travels: in an envelope of fixed size, and what does not fit as a parcel after it.

Each rank chooses the form of its own object, and the envelope says which it chose.
"""

import marshal
from struct import Struct
from typing import Any

import numpy as np
from mpi4py import MPI

ENVELOPE_BYTES = 256
LONGEST_LETTER = ENVELOPE_BYTES - 18

# Two readings of an envelope. A letter is a short pickle, whose form and length are 0.
# In all other forms the letter is empty. The last byte is left for a reduction's op.
LETTER = Struct(f"16x{LONGEST_LETTER + 1}px")
ENVELOPE = Struct(f"=qq8x{ENVELOPE_BYTES - 25}sx")  # The form, the parcel's length and a note.

PICKLE, ARRAY, FLOAT, INT = -1, -2, -3, -4
_NUMBERS: dict[int, tuple[type, Struct]] = {
    FLOAT: (float, Struct("=24xd")),
    INT: (int, Struct("=24xq")),
    -5: (bool, Struct("=24x?")),
    -6: (np.float64, Struct("=24xd")),
    -7: (np.int64, Struct("=24xq")),
}
_NUMBER_FORMS = {kind: (form, Struct(each.format[-1])) for form, (kind, each) in _NUMBERS.items()}
_MOST_DIMENSIONS = 16  # So that the shape fits in the note.

dumps, loads = MPI.pickle.dumps, MPI.pickle.loads
_pack, _pack_letter, _ndarray = ENVELOPE.pack, LETTER.pack, np.ndarray


def seal(obj: Any, longest_letter: int = LONGEST_LETTER) -> tuple[bytes, Any]:
    """Returns the envelope and the parcel."""
    if type(obj) is _ndarray and _is_plain(obj):
        note = marshal.dumps((obj.dtype.char, obj.shape, not obj.flags.c_contiguous), 2)
        return _pack(ARRAY, obj.nbytes, note), bytes_of(obj)
    data = dumps(obj)
    if len(data) <= longest_letter:
        return _pack_letter(data), b""
    return _pack(PICKLE, len(data), b""), data


def seal_operand(obj: Any) -> tuple[bytes, Any]:
    """As `seal`, with numbers in a form that shows every rank that they are numbers."""
    known = _NUMBER_FORMS.get(type(obj))
    if known is None or (known[0] == INT and obj.bit_length() > 63):
        return seal(obj)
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


def array_for(note: bytes, memory: Any = None) -> np.ndarray[Any, Any]:
    code, shape, fortran = marshal.loads(note)
    return np.ndarray(shape, code, memory, order="F" if fortran else "C")


def unseal(envelope: bytes | bytearray, parcel: Any) -> Any:
    """The object shares no memory with the parcel."""
    form, _, note = ENVELOPE.unpack(envelope)
    if form == PICKLE:
        return loads(parcel)
    if form == ARRAY:
        return array_for(note, parcel).copy("A")
    if form == 0:
        return loads(LETTER.unpack(envelope)[0])
    kind, number = _NUMBERS[form]
    return kind(*number.unpack_from(envelope))
