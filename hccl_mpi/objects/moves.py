"""barrier, bcast, gather, allgather, scatter and alltoall."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from mpi4py.MPI import SUM
from numpy import ndarray

from hccl_mpi.errors import BadValue
from hccl_mpi.objects.envelopes import (
    ARRAY,
    ENVELOPE,
    LETTER,
    LONGEST_LETTER,
    PICKLE,
    array_for,
    bytes_of,
    dumps,
    loads,
    seal,
    unseal,
)
from hccl_mpi.objects.mailbox import Mailbox, borrow, give_back
from hccl_mpi.objects.op_check import compare_ops, with_op

if TYPE_CHECKING:
    from hccl_mpi.comm import Comm

_read_letter = LETTER.unpack


def barrier(self: "Comm") -> None:
    """Barrier synchronization."""
    self._Barrier()


def bcast(self: "Comm", obj: Any, root: int = 0) -> Any:
    """Broadcast."""
    box = self._mailbox or self._open_mailbox()
    if root == box.rank:
        envelope, parcel = seal(obj)
        self._Bcast(envelope, root)
        if not parcel:
            return loads(_read_letter(envelope)[0])
        self._Bcast(parcel, root)
        return unseal(envelope, parcel)
    self._Bcast(box.one, root)
    if letter := _read_letter(box.one)[0]:
        return loads(letter)
    return _receive(box.one, lambda room: self._Bcast(room, root))


def _receive(envelope: bytearray, fill: Callable[[memoryview], None]) -> Any:
    form, length, note = ENVELOPE.unpack(envelope)
    if form == ARRAY:
        fill(bytes_of(array := array_for(note)))
        return array
    room = borrow(length)
    fill(parcel := room[:length])
    obj = loads(parcel)
    give_back(room)
    return obj


def gather(self: "Comm", sendobj: Any, root: int = 0) -> list[Any] | None:
    """Gather."""
    return gather_operands(self, sendobj, root, None)


def gather_operands(self: "Comm", sendobj: Any, root: int, op: Any) -> list[Any] | None:
    box = self._mailbox or self._open_mailbox()
    envelope: bytes | bytearray
    if type(sendobj) is float:
        box.own_float[0], envelope, parcel = sendobj, box.float_envelope, b""
    else:
        envelope, parcel = seal(sendobj)
    self._Gather(envelope if op is None or op is SUM else with_op(envelope, op), box.all, root)
    # Only the root knows whether anyone has a parcel, unless there is just one other rank.
    if root != box.rank:
        if parcel or box.size > 2:
            self._Gatherv(parcel or box.nothing, None, root)
        return None
    if op is not None:
        compare_ops(self, box.all, "reduce")
    floats = type(sendobj) is float and box.forms.tolist() == box.all_floats
    if floats or all(letters := box.read_letters(box.all)):
        if box.size > 2:
            self._Gatherv(box.nothing, box.no_parcels, root)
        return box.floats.tolist() if floats else [*map(loads, letters)]
    return box.open_all(*collect_parcels(self, box, box.size > 2), parcel)


def collect_parcels(comm: "Comm", box: Mailbox, always: bool) -> tuple[memoryview, list[int]]:
    """The root's side of a Gatherv of the others' parcels."""
    lengths = box.lengths.tolist()
    lengths[box.rank] = 0
    room = borrow(total := sum(lengths))
    if total or always:
        comm._Gatherv(box.nothing, [room, lengths], box.rank)
    return room, lengths


def allgather(self: "Comm", sendobj: Any) -> list[Any]:
    """Gather to All."""
    box = self._mailbox or self._open_mailbox()
    envelope, parcel = seal(sendobj)
    self._Allgather(envelope, box.all)
    letters = box.read_letters(box.all)
    if all(letters):
        return [*map(loads, letters)]
    lengths = box.lengths.tolist()
    room = borrow(sum(lengths))
    self._Allgatherv(parcel, [room, lengths])
    return box.open_all(room, lengths)


def scatter(self: "Comm", sendobj: Iterable[Any] | None, root: int = 0) -> Any:
    """Scatter."""
    box = self._mailbox or self._open_mailbox()
    if root != box.rank:
        self._Scatter(None, box.one, root)
        if letter := _read_letter(box.one)[0]:
            return loads(letter)
        return _receive(box.one, lambda room: self._Scatterv(None, room, root))
    envelopes, parcels = _seal_each(box, sendobj)
    self._Scatter(envelopes, box.one, root)
    if parcels is None:
        return loads(_read_letter(box.one)[0])
    own, room, lengths = _line_up(parcels, root)
    self._Scatterv([room, lengths], box.nothing, root)
    return unseal(box.one, own)


def alltoall(self: "Comm", sendobj: Iterable[Any] | None) -> list[Any]:
    """All to All Scatter/Gather."""
    box = self._mailbox or self._open_mailbox()
    envelopes, parcels = _seal_each(box, sendobj)
    self._Alltoall(envelopes, box.all)
    letters = box.read_letters(box.all)
    if all(letters):
        return [*map(loads, letters)]
    own, *outgoing = _line_up(parcels, box.rank) if parcels else (b"", *box.no_parcels)
    lengths = box.lengths.tolist()
    lengths[box.rank] = 0
    room = borrow(sum(lengths))
    self._Alltoallv(outgoing, [room, lengths])
    return box.open_all(room, lengths, own)


def _seal_each(box: Mailbox, given: Iterable[Any] | None) -> tuple[bytes, list[Any] | None]:
    """All are letters or none is. So each receiver sees whether a call for parcels follows."""
    objects = [None] * box.size if given is None else [*given]
    if len(objects) != box.size:
        raise BadValue(f"expecting {box.size} items, got {len(objects)}")
    pickles: list[bytes] = []
    for obj in objects:
        if type(obj) is ndarray:
            return _seal_as_parcels(objects, pickles)
        pickles.append(data := dumps(obj))
        if len(data) > LONGEST_LETTER:
            return _seal_as_parcels(objects, pickles)
    return box.write_letters(*pickles), None


def _seal_as_parcels(objects: list[Any], pickles: list[Any]) -> tuple[bytes, list[Any]]:
    """`pickles` are those of the first objects."""
    envelopes = [ENVELOPE.pack(PICKLE, len(each), b"") for each in pickles]
    for obj in objects[len(pickles) :]:
        envelope, parcel = seal(obj, longest_letter=-1)
        envelopes.append(envelope)
        pickles.append(parcel)
    return b"".join(envelopes), pickles


def _line_up(parcels: list[Any], rank: int) -> tuple[Any, Any, list[int]]:
    """This rank's own parcel, which stays, and the others' in one buffer with their lengths."""
    own = parcels.pop(rank)
    lengths = [*map(len, parcels)]
    lengths.insert(rank, 0)
    return own, parcels[0] if len(parcels) == 1 else b"".join(parcels), lengths
