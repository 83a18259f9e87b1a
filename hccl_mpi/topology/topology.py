"""The placement of a communicator's ranks: dies inside hosts inside super pods."""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from math import isqrt, lcm
from typing import TYPE_CHECKING, Final

from hccl_mpi.result_codes import InputError
from hccl_mpi.topology.partition import Partition, Ranks

if TYPE_CHECKING:
    from hccl_mpi.topology.connections import Connections

LARGEST_CELL = 16


class Topology:
    """The same on every rank. Two are equal when they group and wire their ranks alike.

    Hosts, dies and pods are numbered over the whole communicator by their lowest ranks.
    `layers` starts with the hosts and ends with the first layer that holds every rank.
    """

    def __init__(
        self,
        layer_ids: Sequence[int],
        layers: Sequence[Partition],
        die_partition: Partition,
        connections: "Connections | None" = None,
    ) -> None:
        depth = [len(layer) for layer in layers].index(1) + 1
        self.layer_ids: Final = tuple(layer_ids[:depth])
        self.layers: Final = tuple(layers[:depth])
        self.die_partition: Final = die_partition
        self.connections: Final = connections

    @classmethod
    def single_host(cls, size: int) -> "Topology":
        return cls.from_hosts([0] * size)

    @classmethod
    def from_hosts(
        cls,
        hosts: Iterable[Hashable],
        pods: Iterable[Hashable] | None = None,
        dies: Iterable[Hashable] | None = None,
    ) -> "Topology":
        """Each argument holds one label per rank. A die's label counts only inside its host."""
        layers = {0: Partition.by_label(hosts)}
        if pods is not None:
            layers[1] = Partition.by_label(pods)
        return cls.from_layers(layers, dies)

    @classmethod
    def from_layers(
        cls,
        layers: Mapping[int, Partition],
        dies: Iterable[Hashable] | None = None,
        connections: "Connections | None" = None,
    ) -> "Topology":
        """`layers` maps each layer's id to its groups; the lowest holds the hosts."""
        ids = sorted(layers)
        nested = [layers[layer] for layer in ids]
        host_of = nested[0].group_of
        size = len(host_of)
        if not size:
            raise InputError("a topology needs at least one rank")
        die_labels = [0] * size if dies is None else list(dies)
        if len(die_labels) != size or any(len(layer.group_of) != size for layer in nested):
            raise InputError(f"hosts, pods and dies each need one label for each of {size} ranks")
        for index in range(1, len(ids)):
            if split := nested[index].first_split(nested[index - 1]):
                raise InputError(
                    f"layers do not nest: ranks {split[0]} and {split[1]} share a group "
                    f"at layer {ids[index - 1]} but not at layer {ids[index]}"
                )
        # MPI joins all ranks, whether or not a layer says so.
        ids.append(ids[-1] + 1)
        nested.append(Partition.whole(size))
        die_partition = Partition.by_label(zip(host_of, die_labels, strict=True))
        return cls(ids, nested, die_partition, connections)

    def subset(self, ranks: Iterable[int]) -> "Topology":
        """The part that `ranks` occupy, renumbered in the order given."""
        chosen = tuple(ranks)
        if len(chosen) == self.size and chosen == tuple(range(self.size)):
            return self
        if not chosen or min(chosen) < 0 or max(chosen) >= self.size:
            raise InputError(f"a subset needs one or more of the ranks 0 to {self.size - 1}")
        if len(set(chosen)) != len(chosen):
            raise InputError("a subset cannot hold a rank twice")
        return Topology(
            self.layer_ids,
            [layer.subset(chosen) for layer in self.layers],
            self.die_partition.subset(chosen),
            self.connections and self.connections.subset(chosen),
        )

    @cached_property
    def size(self) -> int:
        return len(self.host_partition.group_of)

    @property
    def host_partition(self) -> Partition:
        return self.layers[0]

    @property
    def hosts(self) -> tuple[Ranks, ...]:
        return self.host_partition.groups

    @cached_property
    def host_count(self) -> int:
        return len(self.host_partition)

    @cached_property
    def host_sizes(self) -> frozenset[int]:
        return frozenset(self.host_partition.sizes)

    def host_of(self, rank: int) -> int:
        return self.layers[0].group_of[rank]

    @property
    def pod_partition(self) -> Partition:
        return self.layers[min(1, len(self.layers) - 1)]

    @property
    def pods(self) -> tuple[Ranks, ...]:
        """The ranks of each super pod."""
        return self.pod_partition.groups

    @cached_property
    def pod_hosts(self) -> tuple[tuple[int, ...], ...]:
        """The hosts of each super pod."""
        return self.pod_partition.children(self.host_partition)

    @cached_property
    def pod_count(self) -> int:
        return len(self.pod_partition)

    def pod_of(self, rank: int) -> int:
        return self.pod_partition.group_of[rank]

    @property
    def dies(self) -> tuple[Ranks, ...]:
        """The ranks of each die, which HCCL calls a module."""
        return self.die_partition.groups

    @cached_property
    def host_dies(self) -> tuple[tuple[int, ...], ...]:
        """The dies of each host."""
        return self.host_partition.children(self.die_partition)

    @property
    def die_count(self) -> int:
        return len(self.die_partition)

    @property
    def has_host_with_several_dies(self) -> bool:
        return self.die_count > self.host_count

    @property
    def dies_or_hosts(self) -> Partition:
        """The dies' groups. If each host is one die, the hosts' serve, which are known already."""
        return self.die_partition if self.has_host_with_several_dies else self.host_partition

    def die_of(self, rank: int) -> int:
        return self.die_partition.group_of[rank]

    def level_between(self, rank: int, other: int) -> int:
        """0 inside a host, 1 between the hosts of a pod, 2 between pods."""
        if self.host_of(rank) == self.host_of(other):
            return 0
        return 1 if self.pod_of(rank) == self.pod_of(other) else 2

    @property
    def uneven_hosts(self) -> bool:
        return not self.host_partition.is_even

    @cached_property
    def lcm_of_host_sizes(self) -> int:
        return lcm(*self.host_sizes)

    @property
    def ars(self) -> bool:
        """Whether dies differ in size while pods hold equal numbers of ranks."""
        return self.pod_partition.is_even and not self.dies_or_hosts.is_even

    @cached_property
    def _essence(self) -> bytes:
        """Covers all that a schedule can depend on, so not the names or addresses of hosts."""
        partitions = *self.layers[:-1], self.die_partition
        groupings = (array("i", partition.group_of) for partition in partitions)
        wires = None
        if self.connections and self.connections.edges:
            wires = self.connections.edges, [device.local_id for device in self.connections.devices]
        devices = self.connections.devices if self.connections else ()
        trunks = [
            (rank, address.layer, len(address.ports))
            for rank, device in enumerate(devices)
            for address in device.addresses
            if address.layer and len(address.ports) > 1
        ]
        return b"".join([repr((self.layer_ids, wires, trunks)).encode(), *groupings])

    @cached_property
    def digest(self) -> str:
        """Equal for equal topologies, and short enough to send."""
        import hashlib

        return hashlib.sha256(self._essence).hexdigest()[:32]

    def __hash__(self) -> int:
        return hash(self._essence)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topology) and self._essence == other._essence

    def __repr__(self) -> str:
        return f"<Topology ranks={self.size} hosts={self.host_count} pods={self.pod_count}>"


@lru_cache(maxsize=16)
def partitions_inside_hosts(topology: Topology) -> tuple[Partition, ...]:
    """Cells, which keep a rank of a large die from talking to all the others, and then dies.
    Either is left out where it would not help."""
    dies, found = topology.dies_or_hosts, []
    if max(dies.sizes) > LARGEST_CELL:
        cells: dict[int, tuple[int, int]] = {}
        for die, ranks in enumerate(dies.groups):
            count = isqrt(len(ranks))
            cells |= {rank: (die, at * count // len(ranks)) for at, rank in enumerate(ranks)}
        found.append(Partition.by_label(map(cells.__getitem__, range(topology.size))))
    if topology.host_count < len(dies) < topology.size:
        found.append(dies)
    return tuple(found)
