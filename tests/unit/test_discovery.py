import pytest

from hccl_mpi.topology.discovery import (
    Host,
    Whereabouts,
    assemble,
    leaf_switch,
    numa_node_and_socket,
)


@pytest.mark.parametrize(
    ("bindings", "dies"),
    [
        ([(0, 0), (1, 0), (0, 0)], ((0, 2), (1,))),
        ([(0, 0), (0, 1), (0, 1)], ((0,), (1, 2))),
        ([(None, 0), (2, 1), (3, 1)], ((0,), (1, 2))),
        ([(0, 0), (None, None), (1, 1)], ((0, 1, 2),)),
    ],
)
def test_dies_need_every_rank_of_the_host_bound(bindings, dies):
    assert assemble([Whereabouts(Host(0, "a"), *bound, None) for bound in bindings]).dies == dies


@pytest.mark.parametrize(
    ("switches", "pods"),
    [(["s1", "s1", "s2"], 2), (["s1", "s2", "s1"], 1), (["s1", "s1", None], 1)],
)
def test_pods_need_a_switch_for_every_host_and_never_split_one(switches, pods):
    hosts = Host(0, "same name"), Host(0, "same name"), Host(2, "same name")
    places = [Whereabouts(host, 0, 0, switch) for host, switch in zip(hosts, switches, strict=True)]
    topology = assemble(places)
    assert (topology.host_count, topology.pod_count) == (2, pods)


@pytest.mark.parametrize(
    ("address", "pattern", "switch"),
    [
        ("spine.leaf3.n17", "switch.switch.node", "spine.leaf3"),
        ("spine.leaf3.n17.example.org", "switch.switch.node", "spine.leaf3"),
        ("block2.n17", "block.node", "block2"),
        ("n17.example.org", "node", None),
        ("spine.leaf3.n17", "", "spine.leaf3"),
        ("n17", "", None),
    ],
)
def test_a_switch_is_no_part_of_the_nodes_name(address, pattern, switch):
    environment = {"SLURM_TOPOLOGY_ADDR": address, "SLURM_TOPOLOGY_ADDR_PATTERN": pattern}
    assert leaf_switch(environment) == switch


def test_binding_is_read_from_sysfs(tmp_path):
    for cpu in range(8):
        (tmp_path / f"cpu{cpu}/node{cpu // 2}").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology").mkdir()
        (tmp_path / f"cpu{cpu}/topology/physical_package_id").write_text(f"{cpu // 4}\n")
    assert numa_node_and_socket([6, 7], tmp_path) == (3, 1)
    assert numa_node_and_socket([1, 2], tmp_path) == (None, 0)
    assert numa_node_and_socket([3, 4], tmp_path) == (None, None)
    assert numa_node_and_socket([8], tmp_path) == (None, None)
