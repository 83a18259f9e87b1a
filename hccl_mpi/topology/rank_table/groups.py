"""The oldest format, which has no version and lists groups of instances."""

from hccl_mpi.topology.rank_table.fields import MAX_RANKS, Field
from hccl_mpi.topology.rank_table.ranks import rank_order
from hccl_mpi.topology.topology import Topology


def read_groups(table: Field) -> Topology:
    """An instance is one rank with a `rank_id`, or a container whose devices are ranks in turn."""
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
