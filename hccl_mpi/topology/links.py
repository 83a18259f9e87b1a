"""The endpoints, links and topology instances of one layer.

A layer that no topo file describes is a full mesh inside a host, and one switch above that.
"""

from typing import NamedTuple

from hccl_mpi.topology.connections import CLOS, MESH, Device, Edge
from hccl_mpi.topology.partition import Partition, Ranks
from hccl_mpi.topology.topology import Topology


class Endpoint(NamedTuple):
    """Where links leave a rank. The bandwidth coefficient is the number of ports, at least 1."""

    rank: int
    instance: int
    protocols: tuple[str, ...]
    die: int
    location: str
    address: str | None
    bandwidth_coefficient: int


class Link(NamedTuple):
    """A path between two ranks, in one protocol."""

    source: Endpoint
    destination: Endpoint
    protocol: str


class Instance(NamedTuple):
    """One mesh ("1DMESH") or switch ("CLOS") of a layer, and the ranks that it joins."""

    id: int
    type: str
    ranks: Ranks
    bandwidth_coefficient: int


class LayerLinks:
    def __init__(self, topology: Topology, layer: int, groups: Partition) -> None:
        self.groups = groups
        self._topology = topology
        self._layer = layer
        self._edges_at: dict[int | None, list[Edge]] = {}
        for edge in topology.connections.edges if topology.connections else ():
            if edge.layer == layer:
                for end in {edge.local_a, edge.local_b} - {None}:
                    self._edges_at.setdefault(end, []).append(edge)
        topo_type, protocol = (MESH, "LOCAL") if layer == 0 else (CLOS, "NETWORK")
        self._joins_all = Edge(layer, 0, topo_type, (protocol,), "HOST", 0, (), None, ())

    def endpoints(self, rank: int) -> tuple[Endpoint, ...]:
        return tuple(self._endpoint(rank, edge) for edge in self._edges(rank))

    def links(self, source: int, destination: int) -> tuple[Link, ...]:
        if (
            source == destination
            or self.groups.group_of[source] != self.groups.group_of[destination]
        ):
            return ()
        same_host = self._topology.host_of(source) == self._topology.host_of(destination)
        far_edges = self._edges(destination)
        far_switches = [edge for edge in far_edges if edge.local_b is None]
        pairs = []
        for near in self._edges(source):
            if near.local_b is None:
                pairs += [(near, far) for far in far_switches if far.instance == near.instance]
            elif same_host and self._device(destination).local_id in (near.local_a, near.local_b):
                pairs.append((near, near))
        return tuple(
            Link(self._endpoint(source, near), self._endpoint(destination, far), protocol)
            for near, far in pairs
            for protocol in near.protocols
            if protocol in far.protocols
        )

    def instances(self, rank: int) -> tuple[Instance, ...]:
        own = {edge.instance: edge for edge in self._edges(rank)}
        found = []
        for number, edge in sorted(own.items()):
            # A cable stays inside its host; a switch reaches the whole group.
            reach = self.groups if edge.local_b is None else self._topology.host_partition
            ranks = tuple(
                member
                for member in reach.group_with(rank)
                if any(other.instance == number for other in self._edges(member))
            )
            coefficient = self._endpoint(rank, edge).bandwidth_coefficient
            found.append(Instance(number, edge.topo_type, ranks, coefficient))
        return tuple(found)

    def _device(self, rank: int) -> Device:
        connections = self._topology.connections
        return connections.devices[rank] if connections else Device(None, ())

    def _edges(self, rank: int) -> list[Edge]:
        if not self._edges_at:
            return [self._joins_all]
        return self._edges_at.get(self._device(rank).local_id, [])

    def _endpoint(self, rank: int, edge: Edge) -> Endpoint:
        topology, device = self._topology, self._device(rank)
        ports = edge.ports_a if device.local_id == edge.local_a else edge.ports_b
        address = None
        for listed in device.addresses:
            if listed.layer == self._layer and (not ports or set(ports) & set(listed.ports)):
                address, ports = listed.address, ports or listed.ports
                break
        if ports and "/" in ports[0]:
            die = int(ports[0].partition("/")[0])
        else:
            die = topology.host_dies[topology.host_of(rank)].index(topology.die_of(rank))
        return Endpoint(
            rank, edge.instance, edge.protocols, die, edge.location, address, len(ports) or 1
        )
