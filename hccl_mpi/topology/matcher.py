"""Which ranks run an algorithm together at each level of a hierarchy.

Level 0 is inside a host, level 1 between the hosts of a pod, level 2 between pods.
A *plane* is the ordered ranks of one such run; a rank's *position* is its index in its host.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from hccl_mpi.topology.layout import Topology
from hccl_mpi.topology.partition import Partition, Ranks

LEVELS = (0, 1, 2)


class Matcher:
    """A grid of ranks by pod, host and position, in which a plane varies one coordinate.

    A plane has a member in every host of its pod, or in every pod. So on an uneven grid only the
    first `width` ranks of each host have a level 1 plane, and only those in the first `height`
    hosts of each pod have a level 2 plane.
    """

    def __init__(self, hosts: Partition, pods: Partition) -> None:
        self._hosts = hosts
        self._pods = pods
        self._pod_hosts = pods.children(hosts)
        self.width = min(hosts.sizes)
        self.height = min(map(len, self._pod_hosts))
        extents = max(hosts.sizes), max(map(len, self._pod_hosts)), len(pods)
        self.levels = tuple(level for level in LEVELS if extents[level] > 1)

    def coordinates(self, rank: int) -> tuple[int, int, int]:
        """The rank's index at each level: position, host within its pod, and pod."""
        host, pod = self._hosts.group_of[rank], self._pods.group_of[rank]
        position = bisect_left(self._hosts.groups[host], rank)
        return position, bisect_left(self._pod_hosts[pod], host), pod

    def rank_at(self, position: int, host: int, pod: int) -> int:
        """The inverse of `coordinates`. Indices wrap round in a smaller host or pod."""
        hosts = self._pod_hosts[pod]
        ranks = self._hosts.groups[hosts[host % len(hosts)]]
        return ranks[position % len(ranks)]

    def plane(self, level: int, rank: int) -> Ranks:
        """The plane that holds `rank`, at index `coordinates(rank)[level]`; empty if none does."""
        position, host, pod = self.coordinates(rank)
        if level == 0:
            return self._hosts.group_with(rank)
        if position >= self.width or (level == 2 and host >= self.height):
            return ()
        if level == 1:
            return tuple(self._hosts.groups[other][position] for other in self._pod_hosts[pod])
        return tuple(self._hosts.groups[hosts[host]][position] for hosts in self._pod_hosts)

    def planes(self, level: int) -> tuple[Ranks, ...]:
        ranks = range(len(self._hosts.group_of))
        firsts = (rank for rank in ranks if self.coordinates(rank)[level] == 0)
        return tuple(plane for rank in firsts if (plane := self.plane(level, rank)))

    def sub_root_beside_root(self, level: int, rank: int, root: int) -> int:
        """The rank in the root's host (level 1) or pod (level 2) that stands where `rank` does."""
        return self.rank_at(*self.coordinates(rank)[:level], *self.coordinates(root)[level:])

    def sub_root_beside_rank(self, level: int, rank: int, root: int) -> int:
        """The rank in `rank`'s host (level 1) or pod (level 2) that stands where the root does."""
        return self.sub_root_beside_root(level, root, rank)


@lru_cache(maxsize=16)
def match(topology: Topology, *, pods: bool = True) -> Matcher:
    """The planes of a topology, uneven pods being recut to their GCD where dies are even.

    Without `pods`, level 1 spans all hosts.
    """
    hosts = topology.host_partition
    if not pods:
        return Matcher(hosts, Partition.whole(topology.size))
    pod_of = {
        host: pod for pod, members in enumerate(topology.logical_pod_hosts) for host in members
    }
    return Matcher(hosts, Partition.by_label(pod_of[host] for host in hosts.group_of))


class Team(NamedTuple):
    """One rank of every AHC sub-group: the owners of a part of the vector, given as fractions."""

    start: Fraction
    stop: Fraction
    ranks: Ranks


def ahc_teams(groups: Sequence[Ranks], *, broke: bool = False) -> tuple[Team, ...]:
    """The teams that work across sub-groups of any sizes, such as `topology.hosts` or `.pods`.

    AHC shares the vector among all members of each group; AHC_BROKE only among as many as the
    smallest group has.
    """
    smallest = min(map(len, groups))
    owners = [group[:smallest] for group in groups] if broke else groups
    sizes = set(map(len, owners))
    cuts = sorted({Fraction(index, size) for size in sizes for index in range(size + 1)})
    teams = []
    for start, stop in pairwise(cuts):
        owner_index = {size: int(start * size) for size in sizes}
        teams.append(Team(start, stop, tuple(group[owner_index[len(group)]] for group in owners)))
    return tuple(teams)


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
