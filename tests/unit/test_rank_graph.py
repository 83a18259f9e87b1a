from itertools import combinations

import pytest
from rank_tables import EXAMPLES, WIRED, layered, save

from hccl_mpi.result_codes import InputError
from hccl_mpi.topology import Topology
from hccl_mpi.topology.rank_graph import RankGraph
from hccl_mpi.topology.rank_table import load_rank_table


def cable(a, b, protocol="HCCS", die=0):
    return {
        "link_type": "PEER2PEER",
        "topo_type": "1DMESH",
        "protocols": [protocol],
        "local_a": a,
        "local_a_ports": [f"{die}/{b}"],
        "local_b": b,
        "local_b_ports": [f"0/{a}"],
    }


def uplink(a, protocol="UB_CTP"):
    return {"link_type": "PEER2NET", "topo_instance_id": 1, "protocols": [protocol], "local_a": a}


def mesh(size, far_die=()):
    return [cable(a, b, die=int(b in far_die)) for a, b in combinations(range(size), 2)]


@pytest.fixture
def wired_host(tmp_path):
    def load(size, edges):
        topo = {
            "peer_list": [{"local_id": local_id} for local_id in range(size)],
            "edge_list": [edge | {"net_layer": 0} for edge in edges],
        }
        save(tmp_path, {"host.json": layered("a" * size), "host.topo.json": topo})
        return load_rank_table(tmp_path / "host.json")

    return load


def test_a_discovered_graph():
    graph = RankGraph(Topology.from_hosts("aabbcc", pods="xxxxyy", dies=[0, 0, 0, 1, 0, 0]), 3)
    assert graph.layers == (0, 1, 2)
    assert [graph.group(layer) for layer in (0, 1)] == [(2, 3), (0, 1, 2, 3)]
    assert [graph.group_sizes(layer) for layer in graph.layers] == [(2, 2, 2), (4, 2), (6,)]
    assert [graph.shape(layer) for layer in graph.layers] == ["MESH_1D", "CLOS", "CLOS"]
    assert graph.instances(1) == ((0, "CLOS", (0, 1, 2, 3), 1),)
    assert (graph.host, graph.die, graph.pod) == (1, 2, 0)
    assert (graph.host_count, graph.die_count, graph.pod_count) == (3, 4, 2)
    assert (graph.ranks_per_die, graph.hosts_per_pod) == ((2, 1, 1, 2), (2, 1))
    (link,) = graph.links(0, 3, 2)
    assert (link.protocol, link.source.die, link.destination.die) == ("LOCAL", 1, 0)
    assert [len(graph.links(layer, 3, 4)) for layer in graph.layers] == [0, 0, 1]
    assert graph.links(0, 3, 3) == ()


@pytest.mark.parametrize(
    ("hosts", "pods", "flags", "logical_pods"),
    [
        ("aaa", None, set(), (1,)),
        ("aabb", None, set(), (2,)),
        ("aaaabb", None, {"uneven_dies", "ars"}, (2,)),
        ("aaabbc", "xxxxxy", {"uneven_dies", "uneven_pods", "flat_nhr"}, (2, 1)),
        ("abcdef", "xxxxyy", {"uneven_pods", "flat_nhr"}, (2, 2, 2)),
    ],
)
def test_derived_facts(hosts, pods, flags, logical_pods):
    graph = RankGraph(Topology.from_hosts(hosts, pods), 0)
    names = "uneven_dies", "uneven_pods", "flat_nhr", "ars", "pcie_mix"
    assert {name for name in names if getattr(graph, name)} == flags
    assert graph.hosts_per_logical_pod == logical_pods


def test_endpoints_come_from_the_table_and_follow_a_subset():
    graph = RankGraph(load_rank_table(EXAMPLES / WIRED).subset([3, 0]), 0)
    assert graph.layers == (0, 3)
    (link,) = graph.links(3, 0, 1)
    assert graph.endpoints(3) == (link.source,)
    assert (link.source.address, link.destination.address) == ("198.51.100.13", "198.51.100.10")
    assert (link.protocol, link.source.die, link.source.bandwidth_coefficient) == ("ROCE", 1, 2)


@pytest.mark.parametrize(
    ("size", "edges", "shape", "mesh_type"),
    [
        (4, mesh(4), "MESH_1D", "SINGLE_DIE"),
        (4, mesh(4, far_die=[3]), "MESH_1D", "TWO_DIE_REGULAR"),
        (5, mesh(5, far_die=[3]), "MESH_1D", "TWO_DIE_NOT_REGULAR"),
        (4, mesh(3), "CLOS", "NOT_MESH"),
        (3, [*map(uplink, range(3))], "CLOS", "NOT_MESH"),
        (3, [*mesh(3), *map(uplink, range(3))], "MESH_1D_CLOS", "NOT_MESH"),
    ],
)
def test_layer_0_shape_and_mesh_type(wired_host, size, edges, shape, mesh_type):
    graph = RankGraph(wired_host(size, edges), 0)
    assert (graph.shape(0), graph.mesh_type) == (shape, mesh_type)


def test_slow_links_divide_a_host_into_two_dies(wired_host):
    switch = [uplink(local_id, "PCIE") for local_id in range(4)]
    topology = wired_host(4, [cable(0, 2), cable(1, 3), *switch])
    assert topology.dies == ((0, 2), (1, 3))
    graph = RankGraph(topology, 0)
    assert (graph.host_link_counts, graph.pcie_mix) == ({"HCCS": 1, "PCIE": 3}, True)
    assert wired_host(4, switch).die_count == 1
    assert wired_host(4, [*map(uplink, range(4))]).die_count == 1


def test_layers_beyond_pods_and_one_that_joins_all(tmp_path):
    save(tmp_path, {"deep.json": layered("abcdefgh", "iijjkkll", "mmmmnnnn")})
    graph = RankGraph(load_rank_table(tmp_path / "deep.json"), 5)
    assert [len(graph.group(layer)) for layer in graph.layers] == [1, 2, 4, 8]
    assert "└─ layer 2 group 1 (n): 4 ranks" in str(graph)


def test_unknown_layers_and_ranks_are_refused():
    graph = RankGraph(Topology.single_host(2), 0)
    with pytest.raises(InputError, match="no layer 1"):
        graph.group(1)
    with pytest.raises(InputError, match="no rank -1"):
        graph.links(0, 0, -1)
