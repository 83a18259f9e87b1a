"""What each kind of link costs on a machine: measured by `hccl-mpi tune`, or else assumed."""

from collections.abc import Mapping

from hccl_mpi.records import NamedTuple

FAST_GBITS = 100.0


class Layer(NamedTuple):
    """In seconds."""

    latency: float
    per_message: float
    per_byte: float

    @property
    def gbits(self) -> float:
        return 8e-9 / self.per_byte

    def scaled(self, later: float = 1, slower: float = 1) -> "Layer":
        return Layer(self.latency * later, self.per_message * later, self.per_byte * slower)


class Profile(NamedTuple):
    """The names of its fields are keys of the tuning file."""

    shared_memory: Layer = Layer(0.4e-6, 0.1e-6, 1 / 6e9)
    local_p2p: Layer = Layer(0.8e-6, 0.5e-6, 1 / 5e9)
    between_dies: Layer = Layer(0.8e-6, 0.2e-6, 1 / 25e9)  # A die's ranks share this link.
    between_hosts: Layer = Layer(10e-6, 10e-6, 8e-9 / FAST_GBITS)
    between_pods: Layer = Layer(25e-6, 10e-6, 16e-9 / FAST_GBITS)

    def with_network(self, gbits: float | None = None, latency: float | None = None) -> "Profile":
        """Pods stay as much farther apart than hosts as they were."""
        later = latency / self.between_hosts.latency if latency else 1
        slower = self.between_hosts.gbits / gbits if gbits else 1
        return self._replace(
            between_hosts=self.between_hosts.scaled(later, slower),
            between_pods=self.between_pods.scaled(later, slower),
        )

    def with_measured(self, layers: Mapping[str, Layer]) -> "Profile":
        hosts = layers.get("between_hosts")
        return (self.with_network(hosts.gbits, hosts.latency) if hosts else self)._replace(**layers)


def assumed_profile(gbits: float | None, has_rdma: bool) -> Profile:
    """From what the system reports. Without RDMA each message goes through the kernel."""
    return Profile().with_network(gbits, 2e-6 if has_rdma else None)
