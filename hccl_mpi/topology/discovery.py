"""Finds where the ranks of a live communicator are, with no configuration."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hccl_mpi.records import NamedTuple
from hccl_mpi.topology.object_allgather import allgather_in_rounds
from hccl_mpi.topology.topology import Topology

if TYPE_CHECKING:
    from mpi4py import MPI

CPU_DIRECTORY = "/sys/devices/system/cpu"


class Host(NamedTuple):
    """Hosts are told apart by their lowest ranks, since containers may share a name."""

    lowest_rank: int
    name: str

    def __str__(self) -> str:
        return self.name


class Whereabouts(NamedTuple):
    """What one rank knows of its own place."""

    host: Host
    numa_node: int | None
    socket: int | None
    switch: str | None


def discover(comm: "MPI.Intracomm") -> Topology:
    """Collective, on a communicator with no messages under way. Ranks are on one host exactly when
    MPI says that they can share memory."""
    from mpi4py import MPI

    plain = MPI.Intracomm(comm)  # A subclass may override the collectives.
    neighbours = plain.Split_type(MPI.COMM_TYPE_SHARED, key=plain.Get_rank())
    host_group, whole_group = neighbours.Get_group(), plain.Get_group()
    (lowest_rank,) = host_group.Translate_ranks([0], whole_group)
    host_group.Free()
    whole_group.Free()
    neighbours.Free()
    host = Host(lowest_rank, os.uname().nodename)
    binding = numa_node_and_socket(sorted(os.sched_getaffinity(0)), CPU_DIRECTORY)
    own = Whereabouts(host, *binding, leaf_switch(os.environ))
    return assemble(allgather_in_rounds(plain, own))


def assemble(places: Sequence[Whereabouts]) -> Topology:
    """The topology that follows from every rank's report."""
    reports: dict[int, list[Whereabouts]] = {}
    for place in places:
        reports.setdefault(place.host.lowest_rank, []).append(place)
    # One rank speaks for its host, so that differing environments cannot split a host.
    speakers = [places[place.host.lowest_rank] for place in places]
    switches = [speaker.switch for speaker in speakers]
    dies = {host: iter(_dies(members)) for host, members in reports.items()}
    return Topology.from_hosts(
        [speaker.host for speaker in speakers],
        pods=None if None in switches else switches,
        dies=[next(dies[place.host.lowest_rank]) for place in places],
    )


def _dies(host: Sequence[Whereabouts]) -> Sequence[int | None]:
    """NUMA nodes or sockets, whichever divides the host further with every rank inside one."""
    choices = [place.numa_node for place in host], [place.socket for place in host]
    usable = [labels for labels in choices if None not in labels]
    return max(usable, key=lambda labels: len(set(labels)), default=[None] * len(host))


def numa_node_and_socket(cpus: Sequence[int], directory: str) -> tuple[int | None, int | None]:
    """The NUMA node and the socket that hold all of `cpus`; None where they span several."""
    nodes: set[int] = set()
    sockets: set[int] = set()
    try:
        for cpu in cpus:
            home = f"{directory}/cpu{cpu}"
            numbers = (name[4:] for name in os.listdir(home) if name.startswith("node"))
            nodes.update(int(number) for number in numbers if number.isdecimal())
            with open(f"{home}/topology/physical_package_id") as package:
                sockets.add(int(package.read()))
    except (OSError, ValueError):  # Containers may hide or blank these files.
        return None, None
    return (nodes.pop() if len(nodes) == 1 else None, sockets.pop() if len(sockets) == 1 else None)


def leaf_switch(environment: Mapping[str, str]) -> str | None:
    """Slurm gives the path from the top switch to the node, as in `spine.leaf3.node17`."""
    path = environment.get("SLURM_TOPOLOGY_ADDR", "").strip().split(".")
    # A node's name may have dots too. The pattern, such as `switch.switch.node`, tells them apart.
    pattern = environment.get("SLURM_TOPOLOGY_ADDR_PATTERN")
    return ".".join(path[: pattern.count(".") if pattern else -1]) or None
