"""The builder in which every algorithm is written.

Each block is cut into `parts` *chunks*; chunk `block * parts + part` is the unit that moves.
An algorithm handles *values*: immutable contents of one chunk. It says which values are sent,
received, reduced and output, and never where they lie: `placement.py` decides that.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import TypeVar

from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective, input_blocks, output_blocks

T = TypeVar("T")


class Value(NamedTuple):
    number: int
    chunk: int  # It is as long as this chunk.


# Large jobs make many values, and this is several times as fast as the constructor.
_value = partial(tuple.__new__, Value)

Data = list[Value]
Shape = Sequence[int]


def shape(data: Iterable[Value]) -> list[int]:
    """The chunks that `data` is as long as: what a receiver of such data names."""
    return [value.chunk for value in data]


class Transfer(NamedTuple):
    peer: int
    data: Data
    p2p_only: bool


class Reduction(NamedTuple):
    result: Value
    sources: tuple[Value, ...]


class Exchange:
    """Transfers that are in flight together, and the reductions that follow them."""

    def __init__(self) -> None:
        self.sends: list[Transfer] = []
        self.receives: list[Transfer] = []
        self.reductions: list[Reduction] = []


class ScheduleBuilder:
    """One rank's part in one collective."""

    def __init__(
        self, collective: Collective, rank: int, size: int, root: int = 0, parts: int = 1
    ) -> None:
        self.collective = collective
        self.rank = rank
        self.size = size
        self.root = root
        self.parts = parts
        self.exchanges = [Exchange()]
        self.inputs: dict[int, Value] = {}
        self.outputs: dict[int, Value] = {}
        self._readable = input_blocks(collective, rank, size, root)
        self._writable = output_blocks(collective, rank, size, root)
        self._numbers = count()
        self._current = 0

    def chunks(self, block: int = 0) -> range:
        """The shape of a whole block."""
        return range(block * self.parts, (block + 1) * self.parts)

    def input(self, block: int = 0) -> Data:
        """A block of this rank's input, one value per part."""
        if block not in self._readable:
            raise InputError(f"{self._who()} has no input block {block}")
        chunks = self.chunks(block)
        if chunks[0] not in self.inputs:
            self.inputs.update(zip(chunks, self._new(chunks), strict=True))
        return [self.inputs[chunk] for chunk in chunks]

    def output(self, data: Data, block: int = 0) -> None:
        """Makes `data`, one value per part, a block of this rank's output."""
        if block not in self._writable:
            raise InputError(f"{self._who()} has no output block {block}")
        if len(data) != self.parts:
            raise InputError(f"{self._who()} outputs {len(data)} chunks, expected {self.parts}")
        self.outputs.update(zip(self.chunks(block), data, strict=True))

    def exchange(
        self,
        send: Iterable[tuple[int, Data]] = (),
        receive: Iterable[tuple[int, Shape]] = (),
        *,
        p2p_only: bool = False,
    ) -> list[Data]:
        """One round: posts all these transfers at once and returns what arrives, in order.

        The next round starts when all of them are complete. Transfers between two ranks pair up
        in the order written; one with no chunks is left out. `p2p_only`, on both ends, keeps
        them off shared memory.
        """
        self._current += 1
        if self._current == len(self.exchanges):
            self.exchanges.append(Exchange())
        exchange = self.exchanges[self._current]
        sends = [Transfer(self._peer(peer), list(data), p2p_only) for peer, data in send]
        receives = [Transfer(self._peer(peer), self._new(like), p2p_only) for peer, like in receive]
        exchange.sends += [transfer for transfer in sends if transfer.data]
        exchange.receives += [transfer for transfer in receives if transfer.data]
        return [list(transfer.data) for transfer in receives]

    def reduce(self, *sources: Data) -> Data:
        """Folds the sources from the left, chunk by chunk, in one pass."""
        if len({len(source) for source in sources}) != 1:
            lengths = [len(source) for source in sources]
            raise InputError(
                f"{self._who()} reduces sources of {lengths} chunks, expected one length"
            )
        if len(sources) == 1:
            return list(sources[0])
        results = self._new(shape(sources[0]))
        reductions = map(Reduction, results, zip(*sources, strict=True))
        self.exchanges[self._current].reductions += reductions
        return results

    def together(self, *branches: Callable[[], T]) -> list[T]:
        """Runs independent branches side by side: their n-th rounds become one round."""
        start = end = self._current
        results = []
        for branch in branches:
            self._current = start
            results.append(branch())
            end = max(end, self._current)
        self._current = end
        return results

    def _new(self, like: Shape) -> Data:
        return list(map(_value, zip(self._numbers, like, strict=False)))

    def _peer(self, peer: int) -> int:
        if not 0 <= peer < self.size or peer == self.rank:
            raise InputError(
                f"{self._who()} names peer {peer}, expected another of {self.size} ranks"
            )
        return peer

    def _who(self) -> str:
        return f"rank {self.rank} of {self.collective.method}"
