"""Formats 1.0 and 1.2, which list servers and their devices, and the one before them."""

from hccl_mpi.topology.connections import Address, Connections, Device
from hccl_mpi.topology.partition import Partition
from hccl_mpi.topology.rank_table.fields import MAX_RANKS, Field, rank_order
from hccl_mpi.topology.topology import Topology


def read_servers(table: Field) -> Topology:
    servers: dict[str, Field] = {}
    devices: list[Field] = []
    server_of_device: list[str] = []
    for server in table["server_list"].entries(MAX_RANKS):
        name = server["server_id"].name()
        if servers.setdefault(name, server) is not server:
            raise server["server_id"].problem(f"repeats {name!r} of {servers[name].path}")
        own = server["device"].entries(MAX_RANKS)
        devices += own
        server_of_device += [name] * len(own)
        if len(devices) > MAX_RANKS:
            raise table["server_list"].problem(f"holds more than the limit of {MAX_RANKS} ranks")
    table.check_count("server_count", len(servers), "server_list")
    table.check_count("rank_count", len(devices), "server_list")
    order = rank_order(devices)
    hosts = [server_of_device[index] for index in order]
    layers = {0: Partition.by_label(hosts)}
    if pod_of := _pod_of_each_server(table, servers):
        layers[1] = Partition.by_label(pod_of[host] for host in hosts)
    connections = Connections(tuple(_device(devices[index]) for index in order))
    return Topology.from_layers(layers, connections=connections)


def read_groups(table: Field) -> Topology:
    """The oldest format has no version, and lists groups of instances. An instance is one rank
    with a `rank_id`, or a container whose devices are ranks in turn."""
    groups = table["group_list"].entries(MAX_RANKS)
    table.check_count("group_count", len(groups), "group_list")
    instances: list[Field] = []
    for group in groups:
        instances += (own := group["instance_list"].entries(MAX_RANKS))
        group.check_count("instance_count", len(own), "instance_list")
    if any(instance.get("rank_id") for instance in instances):
        hosts = [instances[index]["server_id"].name() for index in rank_order(instances)]
    else:
        hosts = [
            instance["server_id"].name()
            for instance in instances
            for _ in instance["devices"].entries(MAX_RANKS)
        ]
    if len(hosts) > MAX_RANKS:
        raise table["group_list"].problem(f"holds more than the limit of {MAX_RANKS} ranks")
    return Topology.from_hosts(hosts)


def _pod_of_each_server(table: Field, servers: dict[str, Field]) -> dict[str, str]:
    pods: dict[str, Field] = {}
    pod_of: dict[str, str] = {}
    for pod in table.optional_entries("super_pod_list", MAX_RANKS):
        name = pod["super_pod_id"].name()
        if pods.setdefault(name, pod) is not pod:
            raise pod["super_pod_id"].problem(f"repeats {name!r} of {pods[name].path}")
        for member in pod["server_list"].entries(MAX_RANKS):
            field = member["server_id"]
            server = field.name()
            if server not in servers:
                raise field.problem(f"is {server!r}, which the table's server_list lacks")
            if server in pod_of:
                raise field.problem(f"is {server!r}, which is already in pod {pod_of[server]!r}")
            pod_of[server] = name
    if pods and (left_out := servers.keys() - pod_of.keys()):
        raise table["super_pod_list"].problem(f"leaves out server {min(left_out)!r}")
    return pod_of


def _device(entry: Field) -> Device:
    address = entry.get("device_ip")
    if address is None:
        return Device(None, ())
    return Device(None, tuple(Address(layer, address.name(), ()) for layer in (1, 2)))
