"""The one round of a neighbourhood collective."""

from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.program import Fold, Message, Place, Program, Round, Space


class Neighbors(NamedTuple):
    """One rank's peers in a process topology, by block. A negative one is none."""

    rank: int
    sources: tuple[int, ...]
    destinations: tuple[int, ...]
    is_cartesian: bool

    def receive_order(self) -> list[int]:
        """Messages between two ranks pair up in order. On a grid, block s arrives as block s ^ 1,
        which shows where both neighbours in a dimension are one rank (MPI 4.1, section 8.6)."""
        return [block ^ self.is_cartesian for block in range(len(self.sources))]

    def own_blocks(self) -> list[tuple[int, int]]:
        """(sent, received) for each edge from this rank to itself."""
        sent = [block for block, peer in enumerate(self.destinations) if peer == self.rank]
        received = [block for block in self.receive_order() if self.sources[block] == self.rank]
        return list(zip(sent, received, strict=False))

    def program(self, gathers: bool) -> Program:
        def sent(block: int) -> Place:
            return Place(Space.INPUT, 0 if gathers else block)

        def is_other(peer: int) -> bool:
            return 0 <= peer != self.rank

        receives = [
            Message(self.sources[block], [Place(Space.OUTPUT, block)])
            for block in self.receive_order()
            if is_other(self.sources[block])
        ]
        sends = [
            Message(peer, [sent(block)])
            for block, peer in enumerate(self.destinations)
            if is_other(peer)
        ]
        copies = [
            Fold(Place(Space.OUTPUT, result), [sent(source)])
            for source, result in self.own_blocks()
        ]
        return Program([Round(receives, sends, copies, [])], 0)
