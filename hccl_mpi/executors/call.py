"""What selection knows of a call, and the form of its rules and answers."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from hccl_mpi.schedule.collectives import REDUCING, Collective, block_count
from hccl_mpi.topology import Topology

KIB = 1 << 10
MIB = 1 << 20
ENDLESS = 1 << 80
DEFAULT_BUFFER_SIZE = 16 * MIB


class Link(StrEnum):
    """How the ranks of one host talk. Between hosts it is always point-to-point."""

    p2p = "p2p"
    shared_memory = "shared_memory"
    single_copy = "single_copy"


class Call(NamedTuple):
    """Only what all ranks know alike, so that they all decide alike."""

    collective: Collective
    topology: Topology
    nbytes: int  # All blocks together, rounded up to a power of two; 0 if not known to all.
    root: int = 0
    shared_memory: bool = True
    single_copy: bool = False
    crowded: bool = False  # Some host has more ranks than cores.
    strict: bool = False
    buffer_size: int = DEFAULT_BUFFER_SIZE
    # For a user's op. Some take the vector for one operand, as Heat's argmax does, and MPIs mostly
    # let them.
    whole_blocks: bool = False

    @property
    def size(self) -> int:
        return self.topology.size

    @property
    def blocks(self) -> int:
        return block_count(self.collective, self.size)

    @property
    def block_bytes(self) -> int:
        return -(-self.nbytes // self.blocks)

    @property
    def needs_order(self) -> bool:
        return self.strict and self.collective in REDUCING

    def offers(self, link: Link) -> bool:
        return link is Link.p2p or bool(getattr(self, link))


class Choice(NamedTuple):
    executor: str
    link: Link
    slice_bytes: int  # The preferred window of one block.
    lanes: int


class Rule(NamedTuple):
    """A choice for calls on one host. A condition that is None holds either way."""

    collectives: Collection[Collective]
    executor: str
    link: Link
    reason: str
    slice_bytes: int = 256 * KIB
    lanes: int = 2
    nbytes: range = range(ENDLESS)
    ranks: range = range(ENDLESS)
    shared_memory: bool | None = None
    single_copy: bool | None = None
    crowded: bool | None = None
    whole_blocks: bool | None = None

    @property
    def choice(self) -> Choice:
        return Choice(self.executor, self.link, self.slice_bytes, self.lanes)

    def covers(self, call: Call) -> bool:
        return (
            call.collective in self.collectives
            and call.nbytes in self.nbytes
            and call.size in self.ranks
            and call.offers(self.link)
            and self.shared_memory in (None, call.shared_memory)
            and self.single_copy in (None, call.single_copy)
            and self.crowded in (None, call.crowded)
            and self.whole_blocks in (None, call.whole_blocks)
        )


def up_to(highest: int) -> range:
    return range(highest + 1)


def at_least(lowest: int) -> range:
    return range(lowest, ENDLESS)
