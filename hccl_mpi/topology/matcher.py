"""Which ranks run an algorithm together at each tier of a hierarchy.

A hierarchy is a list of nested partitions, such as dies, hosts, pods and the whole job.
A *plane* is the ordered ranks of one run of an algorithm.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from hccl_mpi.topology.partition import Partition, Ranks
from hccl_mpi.topology.topology import Topology


class Matcher:
    """A grid with one coordinate for each tier, in which a plane varies one of them.

    A plane has a member in every child of its group. So on an uneven grid only the first
    `widths[tier]` members of each group go on to the next tier.
    """

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self._partitions = partitions
        # By tier and group: its ranks, or the numbers of its groups in the tier below.
        self._children = [
            partitions[0].groups,
            *(outer.children(inner) for inner, outer in pairwise(partitions)),
        ]
        self.widths = tuple(min(map(len, groups)) for groups in self._children)
        self.sizes = tuple(max(map(len, groups)) for groups in self._children)

    def coordinates(self, rank: int) -> tuple[int, ...]:
        """At each tier, the index of the rank or its group within the next larger group."""
        path = [rank, *(partition.group_of[rank] for partition in self._partitions)]
        return tuple(
            bisect_left(groups[parent], child)
            for groups, (child, parent) in zip(self._children, pairwise(path), strict=True)
        )

    def rank_at(self, *coordinates: int) -> int:
        """The inverse of `coordinates`. Indices wrap round in a smaller group."""
        member = 0
        for groups, index in zip(self._children[::-1], coordinates[::-1], strict=True):
            member = groups[member][index % len(groups[member])]
        return member

    def plane(self, tier: int, rank: int) -> Ranks:
        """The plane that holds `rank`, at index `coordinates(rank)[tier]`; empty if none does."""
        at = self.coordinates(rank)
        if any(index >= width for index, width in zip(at[:tier], self.widths, strict=False)):
            return ()
        members = self._children[tier][self._partitions[tier].group_of[rank]]
        for groups, index in zip(self._children[:tier][::-1], at[:tier][::-1], strict=True):
            members = tuple([groups[member][index] for member in members])
        return members

    def sub_root(self, tier: int, rank: int, root: int) -> int:
        """The rank that stands where the root does below this tier, and else where `rank` does."""
        return self.rank_at(*self.coordinates(root)[:tier], *self.coordinates(rank)[tier:])


class Peers(NamedTuple):
    same_host: Ranks
    network: Ranks


def peers_by_link(topology: Topology, rank: int, peers: Iterable[int]) -> Peers:
    """The links that a plan needs: each of its peers once, ascending, by the kind of link."""
    others = sorted(set(peers) - {rank})
    host = topology.host_of(rank)
    return Peers(
        tuple(peer for peer in others if topology.host_of(peer) == host),
        tuple(peer for peer in others if topology.host_of(peer) != host),
    )
