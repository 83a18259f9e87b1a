"""Dies, uneven pods, strict mode, profiles and a rank table's wires all reach the plan."""

import json
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rank_tables import layered

from hccl_mpi.executors import Call
from hccl_mpi.executors.cost import BETWEEN_DIES
from hccl_mpi.native import lib
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.plan import unpack
from hccl_mpi.selection import select
from hccl_mpi.selection.simulator import simulate
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Profile, assumed_profile
from hccl_mpi.topology.rank_table import load_rank_table

VECTOR = 4 << 20
PASSES = {C.ALLREDUCE: 2, C.BCAST: 1, C.ALLGATHER: 1, C.REDUCE_SCATTER_BLOCK: 1}


def traffic(collective, topology, nbytes=VECTOR, **facts):
    call = Call(collective, topology, nbytes, root=topology.size - 1, **facts)
    return simulate(select(call), call.block_bytes)


def hosts_of(size, count, **layers):
    return Topology.from_hosts([rank // size for rank in range(size * count)], **layers)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 7), min_size=2, max_size=4), st.sampled_from([1, 100]))
def test_pods_of_any_sizes_exchange_the_least(hosts, gbits):
    pods = [pod for pod, count in enumerate(hosts) for _ in range(2 * count)]
    topology = hosts_of(2, sum(hosts), pods=pods)
    for collective, passes in PASSES.items():
        found = traffic(collective, topology, profile=Profile().with_network(gbits))
        assert found.nbytes[2] <= 1.01 * passes * (len(hosts) - 1) * VECTOR, collective


@pytest.mark.parametrize("collective", PASSES)
@pytest.mark.parametrize(("size", "hosts", "dies"), [(8, 1, 2), (64, 1, 4), (11, 1, 3), (8, 2, 2)])
def test_a_vector_crosses_between_dies_as_seldom_as_it_can(collective, size, hosts, dies):
    topology = hosts_of(size, hosts, dies=[rank % size % dies for rank in range(size * hosts)])
    least = PASSES[collective] * (dies - 1) * hosts * VECTOR
    assert 0.5 * least <= traffic(collective, topology).nbytes[BETWEEN_DIES] <= 1.01 * least


@pytest.mark.parametrize(("collective", "nbytes"), [(C.BARRIER, 0), (C.ALLREDUCE, 8)])
def test_no_rank_of_a_large_host_polls_all_the_others(collective, nbytes):
    found = traffic(collective, Topology.single_host(128), nbytes)
    assert found.most_peers <= 16 and found.rounds <= 4


@pytest.mark.parametrize("size", [1, 4])
def test_strict_sums_and_reduce_spare_the_links_between_pods(size):
    topology = hosts_of(size, 13, pods=[rank >= 7 * size for rank in range(13 * size)])
    assert traffic(C.ALLREDUCE, topology, strict=True).nbytes[2] <= 3 * VECTOR
    assert traffic(C.REDUCE, topology).nbytes[2] == VECTOR


def chunk_kib(collective, topology, kib, gbits=100):
    decision = select(Call(collective, topology, kib << 10, profile=Profile().with_network(gbits)))
    return decision.slice_bytes // decision.parts >> 10


@pytest.mark.parametrize(("gbits", "kib"), [(10, 60), (100, 4096)])
@pytest.mark.parametrize("collective", [C.ALLREDUCE, C.ALLTOALL])
def test_one_round_on_a_fast_network_has_long_messages(collective, gbits, kib):
    assert chunk_kib(collective, hosts_of(1, 2), 32 << 10, gbits) == kib


@pytest.mark.parametrize(
    ("collective", "topology", "kib", "chunk"),
    [
        (C.ALLTOALL, hosts_of(1, 2), 256, 60),
        (C.ALLTOALL, hosts_of(1, 2), 512, 256),
        (C.ALLTOALL, hosts_of(2, 2), 4096, 1024),
        (C.BCAST, hosts_of(1, 2), 256, 60),
        (C.BCAST, hosts_of(1, 2), 512, 512),
        (C.BCAST, hosts_of(2, 2), 1024, 60),  # Too few slices would be left for two rounds.
        (C.BCAST, hosts_of(2, 2), 32 << 10, 682),  # As much as buffer_size allows.
    ],
)
def test_messages_are_long_only_where_the_wait_for_a_reply_pays(collective, topology, kib, chunk):
    assert chunk_kib(collective, topology, kib) == chunk


@pytest.mark.parametrize("collective", [C.SCATTER, C.ALLGATHER])
def test_long_messages_in_several_lanes_start_at_different_places_in_a_page(collective):
    decision = select(Call(collective, hosts_of(1, 4), 32 << 20))
    assert decision.lanes > 1 and decision.slice_bytes > 512 << 10 and decision.slice_bytes % 4096


@pytest.mark.parametrize(("kib", "early"), [(64, 1), (8192, 0)])
def test_two_hosts_copy_their_own_block_after_a_long_exchange(kib, early):
    decision = select(Call(C.ALLTOALL, hosts_of(1, 2), kib << 10))
    (only,) = unpack(decision.plan(0)).rounds
    assert (len(only.early), len(only.folds)) == (early, 1 - early)


@pytest.mark.parametrize(("kib", "executor"), [(256, "mesh_one_shot"), (8192, "mesh_two_shot")])
def test_two_hosts_share_the_work_of_a_long_sum(kib, executor):
    assert select(Call(C.ALLREDUCE, hosts_of(1, 2), kib << 10)).executor.name == executor


def test_strict_mode_chains_the_hosts_unless_each_step_would_round():
    topology = hosts_of(8, 4)
    assert traffic(C.ALLREDUCE, topology, strict=True).nbytes[1] == 6 * VECTOR
    halves = traffic(C.ALLREDUCE, topology, strict=True, op_kind=lib.HCCL_ROUNDS_TO_HALF)
    assert halves.nbytes[1] == 48 * VECTOR


def plan(topology, nbytes=VECTOR, collective=C.ALLREDUCE, **facts):
    decision = select(Call(collective, topology, nbytes, **facts))
    return decision.executor.name, decision.levels, decision.parts, decision.slice_bytes


def test_the_profile_changes_the_plan():
    profiles = assumed_profile(1, False), assumed_profile(100, False), assumed_profile(100, True)
    assert len({plan(hosts_of(1, 8), 64 << 10, profile=each) for each in profiles[:2]}) == 2
    assert len({plan(hosts_of(1, 8), profile=each) for each in profiles[1:]}) == 2


@pytest.mark.parametrize("collective", PASSES)
def test_a_fast_network_carries_no_more_than_a_slow_one(collective):
    found = traffic(collective, hosts_of(8, 32), profile=assumed_profile(400, False))
    assert found.nbytes[1] <= 1.01 * PASSES[collective] * 31 * VECTOR


def test_ars_is_chosen_where_the_model_favours_it():
    lopsided = Topology.from_hosts("aaabbc")
    assert plan(lopsided, 1 << 20, profile=assumed_profile(100, False))[0] == "ars"
    assert plan(lopsided, 1 << 20, profile=assumed_profile(1, False))[0] != "ars"


def test_a_rule_says_when_it_overrules_the_model():
    for collective in C:
        for nbytes in 32, 32 << 10, 32 << 20:
            decision = select(Call(collective, Topology.single_host(8), nbytes))
            is_best = all(each.seconds > 0.99 * decision.seconds for each in decision.runners_up)
            assert is_best or "this rule was measured" in decision.full_reason


def cable(a, b, protocol="HCCS", ports=1):
    listed = [f"0/{port}" for port in range(ports)]
    end = {"net_layer": 0, "protocols": [protocol], "local_a": a, "local_a_ports": listed}
    if b is None:
        return end | {"link_type": "PEER2NET", "topo_instance_id": 1}
    return end | {"link_type": "PEER2PEER", "topo_type": "1DMESH", "local_b": b}


@pytest.fixture
def wired(tmp_path):
    def load(edges, table=None):
        peers = [{"local_id": each} for each in range(8)]
        (tmp_path / "t.topo.json").write_text(json.dumps({"peer_list": peers, "edge_list": edges}))
        (tmp_path / "t.json").write_text(json.dumps(table or layered("a" * 8)))
        return load_rank_table(tmp_path / "t.json")

    return load


PAIRS = list(combinations(range(8), 2))
RING = [pair for pair in PAIRS if pair[1] - pair[0] in (1, 7)]


def test_a_partial_mesh_changes_the_plan(wired):
    assert plan(wired([cable(*pair, "PCIE") for pair in PAIRS]))[0] == "mesh_two_shot"
    assert plan(wired([cable(*pair, "PCIE") for pair in RING]))[0] == "double_ring"


def test_the_shape_of_layer_0_changes_the_plan(wired):
    mesh, switch = [cable(*pair) for pair in PAIRS], [cable(each, None) for each in range(8)]
    assert plan(wired(mesh), 4096)[0] == "mesh_one_shot" != plan(wired(switch), 4096)[0]


def test_a_pcie_mix_changes_the_plan(wired):
    mixed = [cable(a, b, "HCCS" if a // 4 == b // 4 else "PCIE") for a, b in PAIRS]
    assert plan(wired([cable(*pair) for pair in PAIRS]))[0] == "mesh_two_shot"
    assert plan(wired(mixed))[0] == "nested"


def test_bandwidth_coefficients_change_the_plan(wired):
    trunked = [cable(*pair, ports=16 if pair in RING else 1) for pair in PAIRS]
    assert plan(wired(trunked)) != plan(wired([cable(*pair) for pair in PAIRS]))
    tables = layered("abcdefgh", "x" * 8), layered("abcdefgh", "x" * 8)
    for rank in tables[1]["rank_list"]:
        ports = [f"0/{port}" for port in range(16)]
        rank["level_list"][1]["rank_addr_list"] = [{"addr": "192.0.2.1", "ports": ports}]
    slow = assumed_profile(1, False)
    assert len({plan(wired([], each), 16 << 10, profile=slow) for each in tables}) == 2
