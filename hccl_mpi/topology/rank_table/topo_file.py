"""The topo file of format 2.0: how the devices inside every host are wired."""

from pathlib import Path

from hccl_mpi.topology.connections import CLOS, FAST_PROTOCOLS, MESH, Edge
from hccl_mpi.topology.rank_table.fields import Field, read_json

MAX_FILE_BYTES = 64 << 20  # 1 KiB for each edge.
MAX_LAYER = 7
MAX_PEERS = 1024
MAX_EDGES = 1 << 16
MAX_PORTS = 16
PROTOCOLS = tuple(sorted(FAST_PROTOCOLS | {"PCIE", "ROCE", "TCP", "UBOE"}))


class TopoFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        document = read_json(path, MAX_FILE_BYTES)
        self.peers: set[int] = set()
        for peer in document["peer_list"].entries(MAX_PEERS):
            local_id = peer["local_id"].integer(MAX_PEERS - 1)
            if local_id in self.peers:
                raise peer["local_id"].problem(f"repeats {local_id}")
            self.peers.add(local_id)
        document.check_count("peer_count", len(self.peers), "peer_list")
        entries = document["edge_list"].entries(MAX_EDGES, least=0)
        document.check_count("edge_count", len(entries), "edge_list")
        self._types: dict[tuple[int, int], str] = {}
        self.edges = tuple(sorted({self._edge(entry) for entry in entries}, key=repr))
        self._fast_neighbours: dict[int | None, set[int | None]] = {}

    def local_id(self, field: Field) -> int:
        local_id = field.integer(MAX_PEERS - 1)
        if local_id not in self.peers:
            raise field.problem(f"is {local_id}, which the peer_list of {self._path} lacks")
        return local_id

    def fast_neighbours(self, local_id: int | None) -> set[int | None]:
        """The device itself, and those that a fast cable or switch of layer 0 joins to it."""
        if local_id not in self._fast_neighbours:
            fast = [
                edge
                for edge in self.edges
                if edge.layer == 0 and FAST_PROTOCOLS.intersection(edge.protocols)
            ]
            own = [edge for edge in fast if local_id in (edge.local_a, edge.local_b)]
            switches = {edge.instance for edge in own if edge.local_b is None}
            own += [edge for edge in fast if edge.local_b is None and edge.instance in switches]
            ends = {end for edge in own for end in (edge.local_a, edge.local_b)}
            self._fast_neighbours[local_id] = ends | {local_id}
        return self._fast_neighbours[local_id]

    def _edge(self, entry: Field) -> Edge:
        layer = entry["net_layer"].integer(MAX_LAYER)
        instance = field.integer(2**32) if (field := entry.get("topo_instance_id")) else 0
        topo_type = field.word((CLOS, MESH)) if (field := entry.get("topo_type")) else CLOS
        if self._types.setdefault((layer, instance), topo_type) != topo_type:
            raise entry.problem(
                f"has topo_type {topo_type}, unlike an earlier edge of topo_instance_id {instance}"
            )
        location = field.word(("DEVICE", "HOST")) if (field := entry.get("position")) else "DEVICE"
        protocols = {field.word(PROTOCOLS) for field in entry["protocols"].entries(len(PROTOCOLS))}
        kind = layer, instance, topo_type, tuple(sorted(protocols)), location
        a = self.local_id(entry["local_a"]), read_ports(entry, "local_a_ports")
        if entry["link_type"].word(("PEER2PEER", "PEER2NET")) == "PEER2NET":
            return Edge(*kind, *a, None, ())
        b = self.local_id(entry["local_b"]), read_ports(entry, "local_b_ports")
        if a[0] == b[0]:
            raise entry["local_b"].problem("is the same device as local_a")
        return Edge(*kind, *min(a, b), *max(a, b))


def read_ports(owner: Field, key: str) -> tuple[str, ...]:
    ports = set()
    for field in owner.optional_entries(key, MAX_PORTS):
        die, _, port = (part.strip() for part in field.name().partition("/"))
        if die.isdecimal() and port.isdecimal():
            ports.add(f"{int(die)}/{int(port)}")
        elif field.name().isidentifier():
            ports.add(field.name().lower())
        else:
            raise field.must_be("a die and a port, such as '0/2', or a word, such as 'd2h'")
    return tuple(sorted(ports))
