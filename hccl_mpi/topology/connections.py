"""What a rank table and its topo file say about links, beyond who is grouped with whom."""

from collections.abc import Sequence

from hccl_mpi.records import NamedTuple

CLOS = "CLOS"
MESH = "1DMESH"
FAST_PROTOCOLS = frozenset({"HCCS", "SIO", "UB_CTP", "UB_TP", "UB_MEM"})


class Edge(NamedTuple):
    """A cable from one device of a host to another, or to a switch (`local_b` is None)."""

    layer: int
    instance: int
    topo_type: str
    protocols: tuple[str, ...]
    location: str
    local_a: int
    ports_a: tuple[str, ...]
    local_b: int | None
    ports_b: tuple[str, ...]


class Address(NamedTuple):
    layer: int
    address: str
    ports: tuple[str, ...]


class Device(NamedTuple):
    """A rank's place in its host's connections."""

    local_id: int | None
    addresses: tuple[Address, ...]


class Connections(NamedTuple):
    """One device per rank, and the edges that every host has."""

    devices: tuple[Device, ...]
    edges: tuple[Edge, ...] = ()

    def subset(self, ranks: Sequence[int]) -> "Connections":
        return Connections(tuple(self.devices[rank] for rank in ranks), self.edges)
