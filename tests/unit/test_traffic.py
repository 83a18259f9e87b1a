"""What the default choices send over the network, counted from every rank's schedule."""

import pytest

from hccl_mpi.executors import Call
from hccl_mpi.native import ffi
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection import Choice, select
from hccl_mpi.selection.simulator import simulate
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Layer, Profile

VECTOR = 4 << 20
SLOW = Profile().with_network(gbits=1)
PASSES = {C.ALLREDUCE: 2, C.BCAST: 1, C.ALLGATHER: 1, C.REDUCE_SCATTER_BLOCK: 1}
SHAPES = [
    ("aab", None),
    ("aaaabbbb", None),
    ("abcabc", None),
    ("aaabbc", None),
    ("abcde", None),
    ("aaaaaaabcd", None),
    ("aaabbcccdde", None),
    ("abcdefgabcdefg", None),
    ("aabbccdd", "xxxxyyyy"),
    ("aaabbcdde", "xxxxxxyyy"),
]


def predicted(collective, topology, nbytes, **facts):
    call = Call(collective, topology, nbytes, root=topology.size - 2, profile=SLOW, **facts)
    return simulate(select(call), call.block_bytes)


@pytest.mark.parametrize("collective", PASSES)
@pytest.mark.parametrize(("hosts", "pods"), SHAPES)
def test_large_calls_meet_the_lower_bound_and_spread_it(collective, hosts, pods):
    topology = Topology.from_hosts(hosts, pods)
    bound = PASSES[collective] * (topology.host_count - 1) * VECTOR
    for facts in ({"oversubscribed": True}, {"shared_memory": False}):
        traffic = predicted(collective, topology, VECTOR, **facts)
        if pods is None:
            assert bound <= traffic.sent.total() <= 1.01 * bound
            busiest = max(*traffic.sent.values(), *traffic.received.values())
            fair = bound / topology.host_count if collective is C.ALLREDUCE else VECTOR
            assert busiest <= 1.1 * fair
        else:
            assert traffic.nbytes[2] <= 1.01 * PASSES[collective] * VECTOR


@pytest.mark.parametrize("hosts", ["aaaabbbb", "abcabc", "aaabbc"])
def test_small_calls_send_one_message_at_most_from_a_host_to_another(hosts):
    topology = Topology.from_hosts(hosts)
    count = topology.host_count
    for collective in (*PASSES, C.REDUCE, C.SCATTER, C.GATHER, C.ALLTOALL, C.BARRIER):
        messages = predicted(collective, topology, 32 * (collective is not C.BARRIER)).messages[1]
        rooted = collective in (C.BCAST, C.REDUCE, C.SCATTER, C.GATHER)
        assert count - 1 <= messages <= (count - 1) * (1 if rooted else count), collective


def test_pods_exchange_the_least():
    traffic = predicted(C.ALLREDUCE, Topology.from_hosts("aabbccdd", "xxxxyyyy"), VECTOR)
    assert (traffic.nbytes[1], traffic.nbytes[2]) == (4 * VECTOR, 2 * VECTOR)


@pytest.mark.parametrize("slices", [1, 8, 100])
def test_the_predicted_time_of_a_chain_is_the_textbook_one(slices):
    window, per_byte, latency = 1 << 16, 1e-9, 1e-5
    call = Call(C.BCAST, Topology.from_hosts("abcd"), 1 << 23)
    decision = select(call, preset=Choice("ring", LinkKind.p2p, window, 4))
    seconds = simulate(decision, slices * window, [Layer(latency, 0, per_byte)] * 3).seconds
    assert seconds == pytest.approx(3 * latency + (slices + 2) * window * per_byte)


@pytest.mark.parametrize("collective", [*PASSES, C.REDUCE, C.SCATTER, C.ALLTOALL])
@pytest.mark.parametrize("nbytes", [24 << 10, VECTOR])
def test_the_simulator_counts_the_messages_of_the_real_plans(collective, nbytes):
    decision = select(Call(collective, Topology.from_hosts("aaabbc"), nbytes))
    plans = [decision.plan(rank) for rank in range(6)]
    ends = sum(ffi.from_buffer("hccl_plan *", plan).message_count for plan in plans)
    assert 2 * simulate(decision, decision.slice_bytes).messages.total() == ends


@pytest.mark.parametrize("collective", [*PASSES, C.REDUCE, C.SCATTER, C.ALLTOALL])
@pytest.mark.parametrize("hosts", ["ab", "aabb", "abcabc", "aaabbc"])
def test_large_calls_cross_the_network_in_messages_under_64_kib(collective, hosts):
    prediction = predicted(collective, Topology.from_hosts(hosts), VECTOR)
    assert 16 << 10 < prediction.nbytes[1] / prediction.messages[1] < 64 << 10


@pytest.mark.parametrize("collective", [C.SCATTER, C.GATHER, C.ALLTOALL])
@pytest.mark.parametrize("hosts", ["aabb", "abcabc", "aaabbc"])
def test_blocks_too_large_to_share_a_message_go_straight_to_their_rank(collective, hosts):
    prediction = predicted(collective, Topology.from_hosts(hosts), VECTOR, oversubscribed=True)
    moved = len(hosts) - 1 if collective is C.ALLTOALL else (len(hosts) - 1) / len(hosts)
    assert prediction.nbytes.total() == pytest.approx(moved * VECTOR, rel=0.001)


@pytest.mark.parametrize("collective", [C.SCATTER, C.GATHER])
@pytest.mark.parametrize("root", range(6))
def test_uneven_hosts_get_their_medium_blocks_in_one_message_each(collective, root):
    call = Call(
        collective, Topology.from_hosts("aaabbc"), 32 << 10, root, oversubscribed=True, profile=SLOW
    )
    assert simulate(select(call), call.block_bytes).messages[1] == 2


@pytest.mark.parametrize("collective", [C.SCATTER, C.GATHER])
@pytest.mark.parametrize("sizes", [(1, 3, 4, 6, 8, 5), (8, 8, 8, 8, 8), (1, 1, 1, 1, 1)])
def test_large_dealt_blocks_cross_the_network_once(collective, sizes):
    hosts = [str(host) for host, size in enumerate(sizes) for _ in range(size)]
    assert predicted(collective, Topology.from_hosts(hosts), VECTOR).sent.total() < VECTOR
