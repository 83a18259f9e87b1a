import pytest
from hypothesis import given
from hypothesis import strategies as st

from hccl_mpi.result_codes import InputError
from hccl_mpi.topology import Topology


def test_hosts_are_ordered_by_lowest_rank_and_need_not_be_consecutive():
    topology = Topology.from_hosts("zazmaz")
    assert topology.hosts == ((0, 2, 5), (1, 4), (3,))
    assert [topology.host_of(rank) for rank in range(6)] == [0, 1, 0, 2, 1, 0]
    assert topology.pods == ((0, 1, 2, 3, 4, 5),)


def test_dies_and_pods():
    topology = Topology.from_hosts("aabbcc", pods="xxyyxx", dies=[0, 1, 0, 0, 1, 0])
    assert topology.dies == ((0,), (1,), (2, 3), (4,), (5,))
    assert topology.host_dies == ((0, 1), (2,), (3, 4))
    assert topology.pod_hosts == ((0, 2), (1,))
    assert [topology.level_between(0, other) for other in (1, 4, 2)] == [0, 1, 2]


def test_equality_rests_on_grouping_and_not_on_names():
    assert {Topology.from_hosts("aab"), Topology.from_hosts([7, 7, 3], pods="ppp")} == {
        Topology.from_hosts("xxy")
    }
    different = [
        Topology.single_host(3),
        Topology.from_hosts("aab"),
        Topology.from_hosts("aba"),
        Topology.from_hosts("aab", pods="ppq"),
        Topology.from_hosts("aab", dies=[0, 1, 0]),
    ]
    assert len({topology.digest for topology in different}) == len(different)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 1)), min_size=1), st.data())
def test_a_subset_equals_the_topology_of_its_ranks(places, data):
    def build(places):
        hosts, dies = zip(*places, strict=True)
        return Topology.from_hosts(hosts, [host // 2 for host in hosts], dies)

    ranks = data.draw(st.lists(st.sampled_from(range(len(places))), min_size=1, unique=True))
    assert build(places).subset(ranks) == build([places[rank] for rank in ranks])


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: Topology.single_host(0), "at least one rank"),
        (lambda: Topology.from_hosts("aab", pods="xyy"), "ranks 0 and 1 share a group"),
        (lambda: Topology.from_hosts("aab", dies=[0]), "each of 3 ranks"),
        (lambda: Topology.single_host(2).subset([-1]), "ranks 0 to 1"),
        (lambda: Topology.single_host(2).subset([1, 1]), "twice"),
    ],
)
def test_impossible_topologies_are_refused(build, complaint):
    with pytest.raises(InputError, match=complaint):
        build()
