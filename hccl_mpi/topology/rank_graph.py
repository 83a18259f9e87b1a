"""The topology as one rank sees it, which is what `comm.topology` holds."""

from collections import Counter
from functools import cached_property
from math import gcd
from typing import Any, Self

from hccl_mpi.result_codes import InputError
from hccl_mpi.topology.connections import CLOS, MESH
from hccl_mpi.topology.drawing import draw
from hccl_mpi.topology.links import Endpoint, Instance, LayerLinks, Link
from hccl_mpi.topology.topology import Topology


class RankGraph:
    """Answers every query locally. Printing it draws the tree of pods, hosts and dies."""

    def __init__(self, topology: Topology, rank: int) -> None:
        self._topology = topology
        self._rank = self._checked(rank)
        self._layers = {
            layer: LayerLinks(topology, layer, groups)
            for layer, groups in zip(topology.layer_ids, topology.layers, strict=True)
        }

    @property
    def layers(self) -> tuple[int, ...]:
        """Layer ids, from the host (0) to the first layer that holds all ranks."""
        return self._topology.layer_ids

    def group(self, layer: int) -> tuple[int, ...]:
        """The ranks of this rank's group."""
        return self._layer(layer).groups.group_with(self._rank)

    def group_sizes(self, layer: int) -> tuple[int, ...]:
        """The sizes of all groups, in the order of their lowest ranks."""
        return self._layer(layer).groups.sizes

    def instances(self, layer: int) -> tuple[Instance, ...]:
        """The meshes and switches that this rank is part of."""
        return self._layer(layer).instances(self._rank)

    def shape(self, layer: int) -> str:
        """MESH_1D for one mesh over the group, MESH_1D_CLOS for a mesh and a switch, else CLOS."""
        instances = self.instances(layer)
        types = {instance.type for instance in instances}
        if len(instances) == 1 and types == {MESH} and instances[0].ranks == self.group(layer):
            return "MESH_1D"
        return "MESH_1D_CLOS" if len(instances) == 2 and types == {MESH, CLOS} else "CLOS"

    def endpoints(self, layer: int) -> tuple[Endpoint, ...]:
        """This rank's endpoints."""
        return self._layer(layer).endpoints(self._rank)

    def links(self, layer: int, source: int, destination: int) -> tuple[Link, ...]:
        """The links between any two ranks, one for each path and protocol."""
        return self._layer(layer).links(self._checked(source), self._checked(destination))

    @property
    def host(self) -> int:
        """This rank's host."""
        return self._topology.host_of(self._rank)

    @property
    def host_count(self) -> int:
        """The number of hosts."""
        return self._topology.host_count

    @property
    def die(self) -> int:
        """This rank's die (HCCL's module), numbered over the whole communicator."""
        return self._topology.die_of(self._rank)

    @property
    def die_count(self) -> int:
        """The number of dies."""
        return self._topology.die_count

    @property
    def pod(self) -> int:
        """This rank's pod: its group of hosts under one switch."""
        return self._topology.pod_of(self._rank)

    @property
    def pod_count(self) -> int:
        """The number of pods."""
        return self._topology.pod_count

    @property
    def ranks_per_die(self) -> tuple[int, ...]:
        """The size of each die."""
        return self._topology.die_partition.sizes

    @cached_property
    def hosts_per_pod(self) -> tuple[int, ...]:
        """The size of each pod."""
        return tuple(map(len, self._topology.pod_hosts))

    @cached_property
    def hosts_per_logical_pod(self) -> tuple[int, ...]:
        """As `hosts_per_pod`, once uneven pods of even dies are recut to their GCD."""
        if self.uneven_dies:
            return self.hosts_per_pod
        width = gcd(*self.hosts_per_pod)
        return (width,) * (self.host_count // width)

    @property
    def uneven_dies(self) -> bool:
        """Whether dies differ in size."""
        return not self._topology.die_partition.is_even

    @property
    def uneven_pods(self) -> bool:
        """Whether pods differ in size."""
        return len(set(self.hosts_per_pod)) > 1

    @property
    def flat_nhr(self) -> bool:
        """Whether there are several hosts and their sizes have no common factor."""
        return self.host_count > 1 and gcd(*self._topology.host_partition.sizes) == 1

    @property
    def ars(self) -> bool:
        """Whether dies differ in size while pods hold equal numbers of ranks."""
        return self._topology.ars

    @property
    def host_link_counts(self) -> dict[str, int]:
        """The links from this rank to the others of its host, by protocol."""
        return dict(Counter(link.protocol for link in self._host_links))

    @property
    def pcie_mix(self) -> bool:
        """Whether one of this rank's links inside its host is PCIE."""
        return "PCIE" in self.host_link_counts

    @property
    def mesh_type(self) -> str:
        """NOT_MESH, SINGLE_DIE, TWO_DIE_REGULAR or TWO_DIE_NOT_REGULAR.

        A mesh has a single die if it has up to two ranks, or if this rank's links all leave from
        one die. Two dies are regular if their numbers of links differ by one.
        """
        if self.shape(0) != "MESH_1D":
            return "NOT_MESH"
        cables = {(link.source, link.destination) for link in self._host_links}
        per_die = Counter(source.die for source, _ in cables).values()
        if len(self.group(0)) <= 2 or len(per_die) <= 1:
            return "SINGLE_DIE"
        return "TWO_DIE_REGULAR" if max(per_die) - min(per_die) == 1 else "TWO_DIE_NOT_REGULAR"

    def __str__(self) -> str:
        return draw(self._topology)

    def __repr__(self) -> str:
        return f"<RankGraph of rank {self._rank}: host {self.host} of {self.host_count}>"

    @cached_property
    def _host_links(self) -> list[Link]:
        return [link for peer in self.group(0) for link in self.links(0, self._rank, peer)]

    def _layer(self, layer: int) -> LayerLinks:
        if layer not in self._layers:
            raise InputError(f"there is no layer {layer!r}; the layers are {self.layers}")
        return self._layers[layer]

    def _checked(self, rank: int) -> int:
        if not 0 <= rank < self._topology.size:
            raise InputError(
                f"there is no rank {rank}; the ranks are 0 to {self._topology.size - 1}"
            )
        return rank


class NumberedRankGraph(RankGraph, int):
    """`comm.topology` is an int in mpi4py and the rank graph here, so it is both."""

    def __new__(cls, topology: Topology, rank: int, number: int) -> Self:
        return int.__new__(cls, number)

    def __init__(self, topology: Topology, rank: int, number: int) -> None:
        super().__init__(topology, rank)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._topology, self._rank, int(self))
