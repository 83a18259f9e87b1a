"""reduce and allreduce. Only arrays that are alike on all ranks go to the kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.objects import moves
from hccl_mpi.objects.envelopes import (
    ARRAY,
    ENVELOPE,
    FLOAT,
    array_for,
    seal,
    seal_operand,
    unseal,
)
from hccl_mpi.objects.mailbox import Mailbox, give_back
from hccl_mpi.objects.op_check import compare_ops, with_op

if TYPE_CHECKING:
    from hccl_mpi.comm import Comm

Operator = MPI.Op | Callable[[Any, Any], Any]

# One rank holds and folds all operands. Past these limits mpi4py's tree does better.
MOST_RANKS_TO_FOLD = 32
MOST_BYTES_TO_FOLD = 64 << 20
# Up to here `reduce` gathers without asking, so that only its root waits.
MOST_RANKS_TO_GATHER = 8

_Op, _SUM = MPI.Op, MPI.SUM
_INTEGERS = "?bhilqBHILQ"
# What each op does to arrays, and the type codes for which a kernel does the same.
_ARRAY_OPS: dict[int, tuple[np.ufunc, str]] = {
    MPI.SUM.handle: (np.add, _INTEGERS + "fdFD"),
    MPI.PROD.handle: (np.multiply, _INTEGERS + "fdFD"),
    MPI.BAND.handle: (np.bitwise_and, _INTEGERS),
    MPI.BOR.handle: (np.bitwise_or, _INTEGERS),
    MPI.BXOR.handle: (np.bitwise_xor, _INTEGERS),
}


def allreduce(self: "Comm", sendobj: Any, op: Operator = _SUM) -> Any:
    """Reduce to All."""
    box = self._mailbox or self._open_mailbox()
    if type(sendobj) is float:
        box.own_float[0] = sendobj
        envelope, parcel = box.float_envelope, b""
    else:
        envelope, parcel = seal_operand(sendobj)  # type: ignore[assignment]
    if op is not _SUM:
        envelope = with_op(envelope, op)
    self._Allgather(envelope, box.all)
    compare_ops(self, box.all, "allreduce")
    # A function of the user's may answer differently on each rank, so only one rank calls it.
    if type(op) is _Op:
        forms = box.forms.tolist()
        if forms == box.all_floats:
            return _fold(box, box.floats.tolist(), op)
        if max(forms) <= FLOAT and op.is_predefined:
            return _fold(box, [unseal(each, b"") for each in box.read_envelopes(box.all)], op)
        if _suits_kernels(box, envelope, sendobj, op):
            result = np.empty_like(sendobj)
            self._Allreduce(sendobj.ravel("A"), result.ravel("A"), op)
            return result
    if _is_too_much(self, box):
        return MPI.Intracomm.allreduce(self, sendobj, op)
    return moves.bcast(self, _fold_at(self, box, parcel, op, 0))


def reduce(self: "Comm", sendobj: Any, op: Operator = _SUM, root: int = 0) -> Any:
    """Reduce to Root."""
    box = self._mailbox or self._open_mailbox()
    if box.size <= MOST_RANKS_TO_GATHER:
        if type(sendobj) is np.ndarray and root == box.rank:
            return _gather_and_fold_array(self, box, sendobj, op)
        operands = moves.gather_operands(self, sendobj, root, op)
        return operands and _fold(box, operands, op)
    sealed, parcel = seal_operand(sendobj)
    self._Allgather(envelope := with_op(sealed, op), box.all)
    compare_ops(self, box.all, "reduce")
    if type(op) is _Op and _suits_kernels(box, envelope, sendobj, op):
        result = np.empty_like(sendobj) if root == box.rank else None
        self._Reduce(sendobj.ravel("A"), None if result is None else result.ravel("A"), op, root)
        return result
    if _is_too_much(self, box):
        return MPI.Intracomm.reduce(self, sendobj, op, root)
    if not 0 <= root < box.size:
        self._Bcast(b"", root)  # It raises the error for a bad root.
    return _fold_at(self, box, parcel, op, root)


def _fold(box: Mailbox, operands: list[Any], op: Operator) -> Any:
    for left, right in box.pairs:
        operands[left] = op(operands[left], operands[right])
    return operands[0]


def _suits_kernels(box: Mailbox, envelope: bytes | bytearray, sendobj: Any, op: MPI.Op) -> bool:
    return (
        box.forms[0] == ARRAY
        and box.all == envelope * box.size
        and op.handle in _ARRAY_OPS
        and sendobj.dtype.char in _ARRAY_OPS[op.handle][1]
    )


def _is_too_much(comm: "Comm", box: Mailbox) -> bool:
    """Counts the call as handed over if so."""
    many = box.size > MOST_RANKS_TO_FOLD and max(box.forms) > FLOAT
    if many or sum(box.lengths) > MOST_BYTES_TO_FOLD:
        comm._handed_to_mpi["reduction of many or large objects"] += 1
        return True
    return False


def _fold_at(comm: "Comm", box: Mailbox, parcel: Any, op: Operator, root: int) -> Any:
    """Every rank has all the envelopes already."""
    if root == box.rank:
        return _fold(box, box.open_all(*moves.collect_parcels(comm, box, False), parcel), op)
    if sum(box.lengths) > box.lengths[root]:
        comm._Gatherv(parcel, None, root)
    return None


def _gather_and_fold_array(comm: "Comm", box: Mailbox, own: Any, op: Operator) -> Any:
    """The root's side of `gather`."""
    sealed, parcel = seal(own)
    comm._Gather(envelope := with_op(sealed, op), box.all, box.rank)
    compare_ops(comm, box.all, "reduce")
    room, lengths = moves.collect_parcels(comm, box, box.size > 2)
    if type(op) is _Op and _suits_kernels(box, envelope, own, op):
        return _fold_arrays(box, room, own, _ARRAY_OPS[op.handle][0])
    return _fold(box, box.open_all(room, lengths, parcel), op)


def _fold_arrays(box: Mailbox, room: memoryview, own: Any, ufunc: np.ufunc) -> Any:
    """Works where the others' arrays arrived, with no array in between."""
    note = ENVELOPE.unpack_from(box.all)[2]
    arrays = [array_for(note, room[other * own.nbytes :]) for other in range(box.size - 1)]
    arrays.insert(box.rank, own.copy("A"))
    result = arrays[box.rank]
    for left, right in box.pairs:
        target = result if arrays[right] is result else arrays[left]
        arrays[left] = ufunc(arrays[left], arrays[right], out=target)
    give_back(room)
    return result
