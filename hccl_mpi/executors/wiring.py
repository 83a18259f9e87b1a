"""What a rank table's cables, switches and ports mean for the cost of an algorithm."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations, count

from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.collectives import Collective, block_count
from hccl_mpi.topology import Topology
from hccl_mpi.topology.connections import FAST_PROTOCOLS

MOST_WIRED_RANKS = 65  # As in HCCL's topo files. Larger hosts count as fully meshed.
SLOW_PORT = 0.25  # The bandwidth of a PCIe or network port, where that of a fast one is 1.

Node = int  # A rank's position in its host, or the complement of a switch's instance.
Wire = tuple[Node, Node]


def is_wired(topology: Topology) -> bool:
    """Whether a topo file describes the inside of the hosts."""
    edges = topology.connections.edges if topology.connections else ()
    is_small = max(topology.host_sizes) <= MOST_WIRED_RANKS
    return is_small and any(edge.layer == 0 for edge in edges)


@lru_cache(maxsize=16)
def network_ports(topology: Topology) -> tuple[int, int]:
    """The fewest that a rank has to other hosts, and to other pods."""
    if not topology.connections or topology.host_count == 1:
        return 1, 1
    from hccl_mpi.topology.links import LayerLinks

    fewest = []
    for layer, groups in list(zip(topology.layer_ids, topology.layers, strict=True))[1:3]:
        own = map(LayerLinks(topology, layer, groups).endpoints, range(topology.size))
        fewest.append(min(sum(end.bandwidth_coefficient for end in ends) or 1 for ends in own))
    return fewest[0], fewest[-1]


def busiest_wire(
    topology: Topology, collective: Collective, parts: int, write: Callable[[ScheduleBuilder], None]
) -> tuple[float, int]:
    """Routes an algorithm of the largest host's ranks over its wires. Returns the vectors on the
    busiest wire, for each of its fast ports, and the most hops of a message."""
    size = max(topology.host_sizes)
    bandwidths, routes = _routes(topology)
    loads, hops = Counter[Wire](), 1
    for rank in range(size):
        write(schedule := ScheduleBuilder(collective, rank, size, 0, parts))
        for send in (send for exchange in schedule.exchanges for send in exchange.sends):
            loads.update(dict.fromkeys(route := routes[rank][send.peer], len(send.data)))
            hops = max(hops, len(route))
    chunks = max((load / bandwidths[wire] for wire, load in loads.items()), default=0)
    return chunks / (parts * block_count(collective, size)), hops


@lru_cache(maxsize=16)
def _routes(topology: Topology) -> tuple[dict[Wire, float], list[dict[Node, list[Wire]]]]:
    assert topology.connections
    host = max(topology.hosts, key=len)
    nodes = {topology.connections.devices[rank].local_id: at for at, rank in enumerate(host)}
    bandwidths: defaultdict[Wire, float] = defaultdict(float)
    for edge in topology.connections.edges:
        near = nodes.get(edge.local_a)
        far = ~edge.instance if edge.local_b is None else nodes.get(edge.local_b)
        if edge.layer == 0 and near is not None and far is not None:
            port = 1 if FAST_PROTOCOLS.intersection(edge.protocols) else SLOW_PORT
            for wire in (near, far), (far, near):
                bandwidths[wire] += port * (len(edge.ports_a) or 1)
    routes = [_quickest_from(start, bandwidths) for start in range(len(host))]
    for near, far in combinations(range(len(host)), 2):
        if far not in routes[near]:  # MPI still joins them.
            routes[near][far], routes[far][near] = [(near, far)], [(far, near)]
            bandwidths[near, far] = bandwidths[far, near] = SLOW_PORT
    return bandwidths, routes


def _quickest_from(start: Node, bandwidths: dict[Wire, float]) -> dict[Node, list[Wire]]:
    routes: dict[Node, list[Wire]] = {}
    order = count()
    frontier: list[tuple[float, int, Node, list[Wire]]] = [(0, next(order), start, [])]
    while frontier:
        time, _, node, route = heapq.heappop(frontier)
        if routes.setdefault(node, route) is route:
            for wire in (wire for wire in bandwidths if wire[0] == node and wire[1] not in routes):
                step = time + 1 / bandwidths[wire], next(order), wire[1], [*route, wire]
                heapq.heappush(frontier, step)
    return routes
