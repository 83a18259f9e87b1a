"""Measures each kind of link that the running job has, between one pair of its ranks."""

from collections.abc import Iterator
from time import perf_counter, sleep

import numpy as np
from mpi4py import MPI

from hccl_mpi.api.comm import Comm
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Layer

LARGE_BYTES = 8 << 20
SMALL_CALLS = 100
TRIALS = 7


def measure_profile(world: MPI.Intracomm, topology: Topology) -> dict[str, Layer]:
    """Collective."""
    profile = {}
    for name, pair in _pairs(topology):
        ends = world.Split(0 if world.rank in pair else MPI.UNDEFINED)
        layer = None
        if ends:
            assert isinstance(ends, MPI.Intracomm)
            layer = _measure(Comm(ends, links="p2p" if name == "local_p2p" else "auto"))
            ends.Free()
        waiting = world.Ibarrier()
        while not waiting.Test():  # The others leave the cores to the pair.
            sleep(0.002)
        profile[name] = world.bcast(layer, pair[0])
    return profile


def _pairs(topology: Topology) -> Iterator[tuple[str, tuple[int, int]]]:
    def first_two(
        outer: tuple[tuple[int, ...], ...], inner: tuple[tuple[int, ...], ...]
    ) -> list[int]:
        group = max(outer, key=len)
        return [inner[member][0] for member in group[:2]]

    in_die, pods = list(max(topology.dies, key=len)[:2]), (tuple(range(topology.pod_count)),)
    found = {
        "shared_memory": in_die,
        "local_p2p": in_die,
        "between_dies": first_two(topology.host_dies, topology.dies),
        "between_hosts": first_two(topology.pod_hosts, topology.hosts),
        "between_pods": first_two(pods, topology.pods),
    }
    return ((name, (ranks[0], ranks[1])) for name, ranks in found.items() if len(ranks) == 2)


def _measure(pair: Comm) -> Layer:
    """A call's fixed cost counts as part of a message's."""

    def seconds(data: np.ndarray[tuple[int], np.dtype[np.uint8]], roots: list[int]) -> float:
        trials = []
        for _ in range(TRIALS):
            pair.Barrier()
            began = perf_counter()
            for root in roots:
                pair.Bcast(data, root)
            trials.append(perf_counter() - began)
        return float(np.median(trials)) / len(roots)

    small, large = np.ones(8, np.uint8), np.ones(LARGE_BYTES, np.uint8)
    one_way = seconds(small, [0, 1] * SMALL_CALLS)
    per_message = seconds(small, [0] * SMALL_CALLS + [1])
    latency = max(one_way - per_message, one_way / 4)
    return Layer(latency, per_message, seconds(large, [0, 1]) / LARGE_BYTES)
