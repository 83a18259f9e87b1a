"""The tiers of a topology: who runs with whom at each level, and for whose blocks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import prod
from operator import mod

from hccl_mpi.algorithms.group import Group
from hccl_mpi.algorithms.tiered import Tier
from hccl_mpi.executors.cost import BETWEEN_DIES
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.topology import Topology
from hccl_mpi.topology.matcher import Matcher
from hccl_mpi.topology.partition import Partition
from hccl_mpi.topology.topology import partitions_inside_hosts

_Key = tuple[int, ...]


class Hierarchy:
    """The hosts and then all of them; with `pods` those in between, and if `nested` the cells and
    dies first.

    A *wide* one has as many carriers in each group as the smallest group has members, which
    shares the work. Otherwise each group has one, its leader, which makes the fewest messages.
    """

    def __init__(self, topology: Topology, pods: bool, wide: bool, nested: bool = False) -> None:
        self.topology, self.wide = topology, wide
        inner = partitions_inside_hosts(topology) if nested else ()
        outer = [topology.pod_partition] if pods else []
        if pods or topology.host_count > 1 or not inner:
            outer.append(Partition.whole(topology.size))
        self.partitions = (*inner, topology.host_partition, *outer)
        self.matcher = Matcher(self.partitions)
        self.depth, self.host_tier = len(self.partitions), len(inner)
        # The largest group and the number of carriers, by tier. At the top, all are carriers.
        self.sizes = self.matcher.sizes
        self.widths = (*(each if wide else 1 for each in self.matcher.widths[:-1]), self.sizes[-1])
        self.follows_levels = (pods or topology.pod_count == 1) and (
            nested or not partitions_inside_hosts(topology)
        )

    def level(self, tier: int) -> int:
        """As `algo=` numbers them: 0 inside a host, 1 between hosts, 2 between pods."""
        return max(0, tier - self.host_tier)

    def link(self, tier: int) -> tuple[int, int]:
        """Its index in `cost.layers`, and how many planes share one such link."""
        if tier > self.host_tier:
            spans_pods = tier == self.depth - 1 and self.topology.pod_count > 1
            return 2 if spans_pods else self.level(tier), prod(self.widths[: self.host_tier + 1])
        joins_dies = tier and self.partitions[tier - 1] is self.topology.die_partition
        return (BETWEEN_DIES, prod(self.widths[:tier])) if joins_dies else (0, 1)

    def vector_share(self, tier: int) -> float:
        """The part of a single block that one member takes into this tier."""
        return 1 / prod(self.widths[:tier])

    def most_held(self, tier: int) -> int:
        """A bound on the ranks that one member speaks for at this tier."""
        return prod(-(-self.sizes[below] // self.widths[below]) for below in range(tier))

    def most_covered(self, tier: int) -> int:
        """A bound on the blocks that one carrier of this tier has when the upper ones are done."""
        bound = self.most_held(self.depth - 1) * prod(self.widths[tier + 1 :])
        return min(bound, self.topology.size)

    def tiers(self, schedule: ScheduleBuilder, root: int = 0) -> list[Tier]:
        """Those that the schedule's rank reaches. Only leaders can follow a root other than 0."""
        tiers = []
        for tier in range(self.depth):
            tiers.append(self._tier(tier, Group(schedule, self._plane(tier, schedule.rank, root))))
            if tiers[-1].group.me >= self.widths[tier]:
                break
        return tiers

    def _plane(self, tier: int, rank: int, root: int) -> Sequence[int]:
        matcher = self.matcher
        if root == 0:
            return matcher.plane(tier, rank)
        first = matcher.rank_at(*[0] * tier, *matcher.coordinates(rank)[tier:])
        plane = [matcher.sub_root(tier, r, root) for r in matcher.plane(tier, first)]
        start = plane.index(matcher.sub_root(tier + 1, rank, root))
        return plane[start:] + plane[:start]

    def _tier(self, tier: int, group: Group) -> Tier:
        width = self.widths[tier]

        def holds(member: int) -> Sequence[int]:
            keys, blocks = self._held[tier]
            return blocks[keys[group.ranks[member]]]

        def covers(member: int) -> Sequence[int]:
            keys, blocks = self._covered[tier]
            return blocks[keys[group.ranks[member]]] if member < width else ()

        return Tier(group, [member % width for member in range(group.size)], holds, covers)

    @cached_property
    def _seats(self) -> list[tuple[_Key, _Key]]:
        """Each rank's coordinates, and the index of its carrier at each tier."""
        coordinates = map(self.matcher.coordinates, range(self.topology.size))
        return [(at, tuple(map(mod, at, self.widths))) for at in coordinates]

    @cached_property
    def _held(self) -> list[tuple[list[_Key], dict[_Key, list[int]]]]:
        return [
            _grouped([carrier[:tier] + at[tier:] for at, carrier in self._seats])
            for tier in range(self.depth)
        ]

    @cached_property
    def _covered(self) -> list[tuple[list[_Key], dict[_Key, list[int]]]]:
        below_top = [
            _grouped([carrier[: tier + 1] for _, carrier in self._seats])
            for tier in range(self.depth - 1)
        ]
        return [*below_top, self._held[-1]]


def _grouped(keys: list[_Key]) -> tuple[list[_Key], dict[_Key, list[int]]]:
    ranks = defaultdict(list)
    for rank, key in enumerate(keys):
        ranks[key].append(rank)
    return keys, ranks


hierarchy_of = lru_cache(maxsize=16)(Hierarchy)
