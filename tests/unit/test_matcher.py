from hypothesis import given
from hypothesis import strategies as st

from hccl_mpi.algorithms.ahc import teams
from hccl_mpi.algorithms.group import join, split
from hccl_mpi.topology import Topology
from hccl_mpi.topology.matcher import Matcher, peers_by_link
from hccl_mpi.topology.partition import Partition

GRID = Topology.from_hosts("aabbccdd", pods="xxxxyyyy")
placements = st.lists(st.integers(0, 7), min_size=1, max_size=24).map(
    lambda hosts: Topology.from_hosts(hosts, pods=[host // 3 for host in hosts])
)


def match(topology):
    return Matcher(
        [topology.host_partition, topology.pod_partition, Partition.whole(topology.size)]
    )


def planes(topology, tier):
    return sorted({match(topology).plane(tier, rank) for rank in range(topology.size)} - {()})


def test_planes_of_an_even_grid():
    assert planes(GRID, 0) == [(0, 1), (2, 3), (4, 5), (6, 7)]
    assert planes(GRID, 1) == [(0, 2), (1, 3), (4, 6), (5, 7)]
    assert planes(GRID, 2) == [(0, 4), (1, 5), (2, 6), (3, 7)]


def test_planes_of_round_robin_and_uneven_hosts_and_pods():
    assert planes(Topology.from_hosts("ababab"), 1) == [(0, 1), (2, 3), (4, 5)]
    assert planes(Topology.from_hosts("aaabbc"), 1) == [(0, 3, 5)]
    assert planes(Topology.from_hosts(range(6), pods="xxxxyy"), 2) == [(0, 4), (1, 5)]


def test_sub_roots():
    assert [match(GRID).sub_root(tier, rank=1, root=6) for tier in (1, 2)] == [0, 2]


@given(placements)
def test_rank_maps_and_planes_agree_on_any_placement(topology):
    matcher = match(topology)
    root = topology.size - 1
    for rank in range(topology.size):
        coordinates = matcher.coordinates(rank)
        assert matcher.rank_at(*coordinates) == rank
        for tier in range(3):
            plane = matcher.plane(tier, rank)
            assert not plane or plane[coordinates[tier]] == rank
            assert all(matcher.plane(tier, member) == plane for member in plane)
        assert matcher.sub_root(2, rank, root) in topology.pods[topology.pod_of(rank)]


def test_ahc_teams_of_two_and_three():
    pieces, owners = zip(*teams([(0, 1), (2, 3, 4)], 6), strict=True)
    assert owners == ([0, 2], [0, 3], [1, 3], [1, 4])
    assert [piece.stop for piece in pieces] == [2, 3, 4, 6]


@given(placements, st.integers(1, 50))
def test_ahc_gives_each_rank_an_equal_share_of_its_hosts_vector(topology, length):
    found = teams(topology.hosts, length)
    for host in topology.hosts:
        shares = [join(piece for piece, owners in found if rank in owners) for rank in host]
        assert shares == split(range(length), len(host))


def test_peers_by_link():
    peers = peers_by_link(Topology.from_hosts("abab"), 0, [3, 2, 0, 1, 3])
    assert (peers.same_host, peers.network) == ((2,), (1, 3))
