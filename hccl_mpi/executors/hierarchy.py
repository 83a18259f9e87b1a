"""The tiers of a topology: who runs with whom at each level, and for whose blocks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import prod

from hccl_mpi.algorithms.group import Group
from hccl_mpi.algorithms.tiered import Tier
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.topology import Topology
from hccl_mpi.topology.matcher import match

_Key = tuple[int, ...]


class Hierarchy:
    """Two levels, or three with pods.

    A *wide* one has as many carriers in each group as the smallest group has members, which
    shares the work. Otherwise each group has one, its leader, which makes the fewest messages.
    """

    def __init__(self, topology: Topology, depth: int, wide: bool) -> None:
        self.topology, self.depth, self.wide = topology, depth, wide
        self.matcher = matcher = match(topology, pods=depth == 3)
        hosts = list(map(len, topology.logical_pod_hosts)) if depth == 3 else [topology.host_count]
        # The largest group and the number of carriers, by level. At the top, all are carriers.
        self.sizes = (max(topology.host_partition.sizes), max(hosts), len(hosts))[:depth]
        inner = (matcher.width, matcher.height) if wide else (1, 1)
        self.widths = (*inner[: depth - 1], self.sizes[-1])
        self.even_pods = min(hosts) == max(hosts)

    def vector_share(self, level: int) -> float:
        """The part of a single block that one member takes into this level."""
        return 1 / prod(self.widths[:level])

    def most_held(self, level: int) -> int:
        """A bound on the ranks that one member speaks for at this level."""
        return prod(-(-self.sizes[below] // self.widths[below]) for below in range(level))

    def most_covered(self, level: int) -> int:
        """A bound on the blocks that one carrier of this level has when the upper ones are done."""
        bound = self.most_held(self.depth - 1) * prod(self.widths[level + 1 :])
        return min(bound, self.topology.size)

    def tiers(self, schedule: ScheduleBuilder, root: int = 0) -> list[Tier]:
        """Those that the schedule's rank reaches. Only leaders can follow a root other than 0."""
        tiers = []
        for level in range(self.depth):
            tiers.append(
                self._tier(level, Group(schedule, self._plane(level, schedule.rank, root)))
            )
            if tiers[-1].group.me >= self.widths[level]:
                break
        return tiers

    def _plane(self, level: int, rank: int, root: int) -> Sequence[int]:
        matcher = self.matcher
        if root == 0:
            return matcher.plane(level, rank)
        first = matcher.rank_at(*[0] * level, *matcher.coordinates(rank)[level:])
        plane = [matcher.sub_root_beside_rank(level, r, root) for r in matcher.plane(level, first)]
        start = plane.index(matcher.sub_root_beside_rank(level + 1, rank, root))
        return plane[start:] + plane[:start]

    def _tier(self, level: int, group: Group) -> Tier:
        width = self.widths[level]

        def holds(member: int) -> Sequence[int]:
            keys, blocks = self._held[level]
            return blocks[keys[group.ranks[member]]]

        def covers(member: int) -> Sequence[int]:
            keys, blocks = self._covered[level]
            return blocks[keys[group.ranks[member]]] if member < width else ()

        return Tier(group, [member % width for member in range(group.size)], holds, covers)

    @cached_property
    def _seats(self) -> list[tuple[_Key, _Key]]:
        """Each rank's coordinates, and the index of its carrier at each level."""
        first, second, third = (*self.widths, 1)[:3]
        coordinates = map(self.matcher.coordinates, range(self.topology.size))
        return [(at, (at[0] % first, at[1] % second, at[2] % third)) for at in coordinates]

    @cached_property
    def _held(self) -> list[tuple[list[_Key], dict[_Key, list[int]]]]:
        return [
            _grouped([carrier[:level] + at[level:] for at, carrier in self._seats])
            for level in range(self.depth)
        ]

    @cached_property
    def _covered(self) -> list[tuple[list[_Key], dict[_Key, list[int]]]]:
        below_top = [
            _grouped([carrier[: level + 1] for _, carrier in self._seats])
            for level in range(self.depth - 1)
        ]
        return [*below_top, self._held[-1]]


def _grouped(keys: list[_Key]) -> tuple[list[_Key], dict[_Key, list[int]]]:
    ranks = defaultdict(list)
    for rank, key in enumerate(keys):
        ranks[key].append(rank)
    return keys, ranks


hierarchy = lru_cache(maxsize=16)(Hierarchy)
