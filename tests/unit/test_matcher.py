from fractions import Fraction
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from hccl_mpi.topology import Topology
from hccl_mpi.topology.matcher import ahc_teams, match, peers_by_link

GRID = Topology.from_hosts("aabbccdd", pods="xxxxyyyy")
placements = st.lists(st.integers(0, 7), min_size=1, max_size=24).map(
    lambda hosts: Topology.from_hosts(hosts, pods=[host // 3 for host in hosts])
)


def test_planes_of_an_even_grid():
    matcher = match(GRID)
    assert matcher.planes(0) == ((0, 1), (2, 3), (4, 5), (6, 7))
    assert matcher.planes(1) == ((0, 2), (1, 3), (4, 6), (5, 7))
    assert matcher.planes(2) == ((0, 4), (1, 5), (2, 6), (3, 7))
    assert matcher.levels == (0, 1, 2)
    assert match(GRID, pods=False).planes(1) == ((0, 2, 4, 6), (1, 3, 5, 7))


def test_planes_of_round_robin_and_uneven_hosts():
    assert match(Topology.from_hosts("ababab")).planes(1) == ((0, 1), (2, 3), (4, 5))
    uneven = match(Topology.from_hosts("aaabbc"))
    assert (uneven.planes(1), uneven.plane(1, 4)) == (((0, 3, 5),), ())


def test_sub_roots():
    matcher = match(GRID)
    assert [matcher.sub_root_beside_root(level, rank=1, root=6) for level in (1, 2)] == [7, 5]
    assert [matcher.sub_root_beside_rank(level, rank=1, root=6) for level in (1, 2)] == [0, 2]


@given(placements)
def test_rank_maps_and_planes_agree_on_any_placement(topology):
    matcher = match(topology)
    root = topology.size - 1
    for rank in range(topology.size):
        coordinates = matcher.coordinates(rank)
        assert matcher.rank_at(*coordinates) == rank
        for level in range(3):
            plane = matcher.plane(level, rank)
            assert not plane or plane[coordinates[level]] == rank
            assert all(matcher.plane(level, member) == plane for member in plane)
        assert matcher.sub_root_beside_root(1, rank, root) in topology.hosts[topology.host_of(root)]
        assert matcher.sub_root_beside_rank(2, rank, root) in topology.pods[topology.pod_of(rank)]


def test_uneven_pods_are_recut_to_their_gcd():
    matcher = match(Topology.from_hosts(range(6), pods="xxxxyy"))
    assert matcher.planes(1) == ((0, 1), (2, 3), (4, 5))
    assert matcher.planes(2) == ((0, 2, 4), (1, 3, 5))


def test_ahc_teams_of_two_and_three():
    groups = (0, 1), (2, 3, 4)
    teams = ahc_teams(groups)
    assert [team.ranks for team in teams] == [(0, 2), (0, 3), (1, 3), (1, 4)]
    assert [team.stop * 6 for team in teams] == [2, 3, 4, 6]
    assert [team.ranks for team in ahc_teams(groups, broke=True)] == [(0, 2), (1, 3)]


@given(placements)
def test_ahc_gives_each_rank_an_equal_share_of_its_hosts_vector(topology):
    teams = ahc_teams(topology.hosts)
    assert all(left.stop == right.start for left, right in pairwise(teams))
    for host in topology.hosts:
        for rank in host:
            share = sum(team.stop - team.start for team in teams if rank in team.ranks)
            assert share == Fraction(1, len(host))


def test_peers_by_link():
    peers = peers_by_link(Topology.from_hosts("abab"), 0, [3, 2, 0, 1, 3])
    assert (peers.same_host, peers.network) == ((2,), (1, 3))
