"""reduce, allreduce and the scans. Only arrays that are alike on all ranks go to the kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.objects import collectives
from hccl_mpi.api.objects.checks import as_root, compare_ops
from hccl_mpi.arguments.object_buffers import ObjectBuffers, give_back, receive_objects
from hccl_mpi.arguments.serialization import (
    ARRAY,
    FIRST_NUMBER,
    HEADER_BYTES,
    deserialize,
    read_inline,
    read_numbers_of_one_op,
    serialize,
)
from hccl_mpi.native import entry
from hccl_mpi.schedule.collectives import Batch

Operator = MPI.Op | Callable[[Any, Any], Any]

# One rank holds and folds all operands. Past these limits a tree does better.
MOST_RANKS_TO_FOLD = 32
MOST_BYTES_TO_FOLD = 64 << 20
# Up to here `reduce` gathers without asking, so that only its root waits.
MOST_RANKS_TO_GATHER = 8
# On as few ranks, each gets all operands of a small scan: that is one call, and a tree is several.
MOST_BYTES_TO_SCAN_ALONE = 64 << 10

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


def allreduce(self: BaseComm, sendobj: Any, op: Operator = _SUM) -> Any:
    """Reduce to All."""
    buffers = self._object_buffers or self._make_object_buffers()
    header, payload = serialize(sendobj, op)
    self._Allgather(header, buffers.all)
    # A user's op may answer differently on each rank, so the ranks must not each call it.
    is_predefined = op is _SUM or (type(op) is _Op and op.is_predefined)
    if is_predefined and (numbers := read_numbers_of_one_op(buffers.all)):
        return _fold(buffers, numbers, op)
    compare_ops(self, buffers.all, "allreduce")
    if type(op) is _Op and _suits_kernels(buffers, header, sendobj, op):
        result = np.empty_like(sendobj)
        self._Allreduce(sendobj.ravel("A"), result.ravel("A"), op)
        return result
    return collectives.bcast(self, _fold_at(self, buffers, header, payload, op, 0))


def reduce(self: BaseComm, sendobj: Any, op: Operator = _SUM, root: int = 0) -> Any:
    """Reduce to Root."""
    root = root if type(root) is int else as_root(root)
    buffers = self._object_buffers or self._make_object_buffers()
    if buffers.size <= MOST_RANKS_TO_GATHER:
        if type(sendobj) is np.ndarray and root == buffers.rank:
            return _gather_and_fold_array(self, buffers, sendobj, op)
        operands = collectives.gather_operands(self, sendobj, root, op)
        return operands and _fold(buffers, operands, op)
    header, payload = _share_headers(self, buffers, sendobj, op, "reduce")
    if type(op) is _Op and _suits_kernels(buffers, header, sendobj, op):
        result = np.empty_like(sendobj) if root == buffers.rank else None
        self._Reduce(sendobj.ravel("A"), None if result is None else result.ravel("A"), op, root)
        return result
    if not 0 <= root < buffers.size:
        self._Bcast(b"", root)  # It raises the error for a bad root.
    return _fold_at(self, buffers, header, payload, op, root)


def scan(self: BaseComm, sendobj: Any, op: Operator = _SUM) -> Any:
    """Inclusive Scan."""
    return _scan(self, sendobj, op, inclusive=True)


def exscan(self: BaseComm, sendobj: Any, op: Operator = _SUM) -> Any:
    """Exclusive Scan."""
    return _scan(self, sendobj, op, inclusive=False)


def _scan(comm: BaseComm, sendobj: Any, op: Operator, inclusive: bool) -> Any:
    buffers = comm._object_buffers or comm._make_object_buffers()
    header, payload = _share_headers(comm, buffers, sendobj, op, "scan" if inclusive else "exscan")
    total, rank = sum(buffers.lengths), buffers.rank
    is_few = buffers.size <= MOST_RANKS_TO_GATHER and total <= MOST_BYTES_TO_SCAN_ALONE
    # A user's op may change its operands, and must then do so as it does in mpi4py's tree.
    is_predefined = type(op) is _Op and op.is_predefined
    if (total and not (is_few and is_predefined)) or _is_too_much(buffers):
        return Tree(comm, op).scan(deserialize(header, payload), inclusive)
    operands = read_inline(buffers.all) or collectives.share_payloads(comm, buffers, payload)
    # The tree's result: each set bit of the rank stands for a block of the ranks before it.
    for left, right in buffers.pairs:
        if 2 * right - left <= rank:
            operands[left] = op(operands[left], operands[right])
    start = rank if inclusive else rank & rank - 1
    result = operands[start] if inclusive or rank else None
    while start:
        result = op(operands[start := start & start - 1], result)
    return result


def _share_headers(
    comm: BaseComm, buffers: ObjectBuffers, sendobj: Any, op: Operator, name: str
) -> tuple[bytes, Any]:
    """Returns this rank's header and payload."""
    header, payload = serialize(sendobj, op)
    comm._Allgather(header, buffers.all)
    compare_ops(comm, buffers.all, name)
    return header, payload


def _fold(buffers: ObjectBuffers, operands: list[Any], op: Operator) -> Any:
    for left, right in buffers.pairs:
        operands[left] = op(operands[left], operands[right])
    return operands[0]


def _suits_kernels(buffers: ObjectBuffers, header: bytes, sendobj: Any, op: MPI.Op) -> bool:
    return (
        buffers.forms[0] == ARRAY
        and buffers.all == header * buffers.size
        and op.handle in _ARRAY_OPS
        and sendobj.dtype.char in _ARRAY_OPS[op.handle][1]
    )


def _is_too_much(buffers: ObjectBuffers) -> bool:
    many = buffers.size > MOST_RANKS_TO_FOLD and min(buffers.forms) < FIRST_NUMBER
    return many or sum(buffers.lengths) > MOST_BYTES_TO_FOLD


def _fold_at(
    comm: BaseComm, buffers: ObjectBuffers, header: Any, payload: Any, op: Operator, root: int
) -> Any:
    """Every rank has all the headers already."""
    if _is_too_much(buffers):
        return Tree(comm, op).reduce(deserialize(header, payload), root)
    if root == buffers.rank:
        room, lengths = collectives.collect_payloads(comm, buffers, False)
        return _fold(buffers, buffers.deserialize_all(room, lengths, payload), op)
    if sum(buffers.lengths) > buffers.lengths[root]:
        comm._Gatherv(payload, None, root)
    return None


def _gather_and_fold_array(comm: BaseComm, buffers: ObjectBuffers, own: Any, op: Operator) -> Any:
    """The root's side of `gather`."""
    header, payload = serialize(own, op)
    comm._Gather(header, buffers.all, buffers.rank)
    compare_ops(comm, buffers.all, "reduce")
    room, lengths = collectives.collect_payloads(comm, buffers, buffers.size > 2)
    if not (type(op) is _Op and _suits_kernels(buffers, header, own, op)):
        return _fold(buffers, buffers.deserialize_all(room, lengths, payload), op)
    # It works where the others' arrays arrived, with no array in between.
    ufunc = _ARRAY_OPS[op.handle][0]
    arrays = [
        np.ndarray(own.shape, own.dtype, room, other * own.nbytes, own.strides)
        for other in range(buffers.size - 1)
    ]
    arrays.insert(buffers.rank, own.copy("A"))
    result = arrays[buffers.rank]
    for left, right in buffers.pairs:
        target = result if arrays[right] is result else arrays[left]
        arrays[left] = ufunc(arrays[left], arrays[right], out=target)
    give_back(room)
    return result


class Tree:
    """Shares the work of one call among the ranks, and applies the op as mpi4py does. It has a
    queue of its own, where it cannot meet the program's batches."""

    def __init__(self, comm: BaseComm, op: Callable[[Any, Any], Any]) -> None:
        self._queue, self._op = comm._session.make_queue(), op
        self._rank, self._size = self._queue.rank, self._queue.size
        self._masks = [1 << power for power in range((self._size - 1).bit_length())]

    def reduce(self, partial: Any, root: int) -> Any:
        """A binomial tree towards rank 0, which passes the result to the root."""
        rank = self._rank
        for mask in self._masks:
            if rank & mask:
                self._swap(partial, [rank ^ mask], [])
                break
            if rank | mask < self._size:
                partial = self._op(partial, self._swap(None, [], [rank | mask]))
        if root and rank in (0, root):
            return self._swap(None, [], [0]) if rank else self._swap(partial, [root], [])
        return None if rank else partial

    def scan(self, partial: Any, inclusive: bool) -> Any:
        """Recursive doubling."""
        result = partial if inclusive else None
        for mask in self._masks:
            if (peer := self._rank ^ mask) >= self._size:
                continue
            theirs = self._swap(partial, [peer], [peer])
            if peer > self._rank:
                partial = self._op(partial, theirs)
            else:
                partial = self._op(theirs, partial)
                result = self._op(theirs, result) if inclusive or self._rank % mask else theirs
        return result

    def _swap(self, obj: Any, destinations: list[int], sources: list[int]) -> Any:
        """Each list has one rank or none. Without a source it returns None."""
        header, payload = serialize(obj) if destinations else (b"", b"")
        self._transfer(header, destinations, theirs := bytearray(HEADER_BYTES), sources)
        return receive_objects(
            theirs, lambda room, n: self._transfer(payload, destinations, room[: n[0]], sources)
        )[0]

    def _transfer(self, data: Any, destinations: list[int], room: Any, sources: list[int]) -> None:
        sends = [(data, rank) for rank in destinations if data]
        receives = [(room, rank) for rank in sources if room]
        if sends or receives:
            entry.bind_batch(self._queue, Batch.BATCH_SEND_RECV, sends, receives).run()
