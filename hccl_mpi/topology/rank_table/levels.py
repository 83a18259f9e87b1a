"""Format 2.0, which lists for each rank the group that it has at each layer."""

from collections.abc import Sequence

from hccl_mpi.topology.connections import Address, Connections, Device
from hccl_mpi.topology.partition import Partition
from hccl_mpi.topology.rank_table.fields import MAX_RANKS, Field, rank_order
from hccl_mpi.topology.rank_table.topo_file import MAX_LAYER, TopoFile, read_ports
from hccl_mpi.topology.topology import Topology

MAX_ADDRESSES = 24


def read_levels(table: Field, topo_file: TopoFile | None) -> Topology:
    listed = table["rank_list"].entries(MAX_RANKS)
    table.check_count("rank_count", len(listed), "rank_list")
    entries = [listed[index] for index in rank_order(listed)]
    levels = [_levels_by_layer(entry) for entry in entries]
    layers = _layers(entries, levels)
    devices = tuple(
        Device(topo_file.local_id(entry["local_id"]) if topo_file else None, _addresses(own))
        for entry, own in zip(entries, levels, strict=True)
    )
    if topo_file is None:
        return Topology.from_layers(layers, connections=Connections(devices))
    dies = _dies(entries, layers[0], devices, topo_file)
    return Topology.from_layers(layers, dies, Connections(devices, topo_file.edges))


def _levels_by_layer(entry: Field) -> dict[int, Field]:
    levels: dict[int, Field] = {}
    for level in entry["level_list"].entries(MAX_LAYER + 1):
        layer = level["net_layer"].integer(MAX_LAYER)
        if levels.setdefault(layer, level) is not level:
            raise level["net_layer"].problem(f"repeats layer {layer}")
        if net_type := level.get("net_type"):
            net_type.word(("TOPO_FILE_DESC", "CLOS", "MESH"))
    return levels


def _layers(entries: Sequence[Field], levels: Sequence[dict[int, Field]]) -> dict[int, Partition]:
    layers: dict[int, Partition] = {}
    for layer in sorted({0}.union(*levels)):
        for entry, own in zip(entries, levels, strict=True):
            if layer not in own:
                raise entry["level_list"].problem(
                    f"lacks net_layer {layer}, so that layer's groups do not hold all ranks"
                )
        groups = Partition.by_label(own[layer]["net_instance_id"].name() for own in levels)
        if layers and (split := groups.first_split(layers[max(layers)])):
            first, second = split
            raise levels[second][layer]["net_instance_id"].problem(
                f"is {groups.label_of(second)!r} for rank {second} but {groups.label_of(first)!r} "
                f"for rank {first}, with which it shares layer {max(layers)}: layers must nest"
            )
        layers[layer] = groups
    return layers


def _addresses(levels: dict[int, Field]) -> tuple[Address, ...]:
    return tuple(
        Address(layer, address["addr"].name(), read_ports(address, "ports"))
        for layer in sorted(levels)
        for address in levels[layer].optional_entries("rank_addr_list", MAX_ADDRESSES)
    )


def _dies(
    entries: Sequence[Field], hosts: Partition, devices: Sequence[Device], topo_file: TopoFile
) -> list[bool]:
    """A host's first rank and those with a fast link to it form one die, the rest another."""
    apart = [False] * len(entries)
    for ranks in hosts.groups:
        near = topo_file.fast_neighbours(devices[ranks[0]].local_id)
        if not any(devices[rank].local_id in near for rank in ranks[1:]):
            near = {*topo_file.peers}  # No link is fast, so nothing divides this host.
        taken: dict[int | None, int] = {}
        for rank in ranks:
            local_id = devices[rank].local_id
            if taken.setdefault(local_id, rank) != rank:
                raise entries[rank]["local_id"].problem(
                    f"is {local_id}, like that of rank {taken[local_id]} on the same host"
                )
            apart[rank] = local_id not in near
    return apart
