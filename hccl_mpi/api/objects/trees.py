"""Reductions and scans that share the work among the ranks, and apply the op as mpi4py does."""

from collections.abc import Callable
from typing import Any

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.arguments.object_buffers import receive_objects
from hccl_mpi.arguments.serialization import HEADER_BYTES, serialize
from hccl_mpi.native import entry
from hccl_mpi.schedule.collectives import Batch


class Tree:
    """Serves one call, on a queue of its own, where it cannot meet the program's batches."""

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
