"""Draws a topology as a tree of text."""

from collections.abc import Hashable, Iterator, Sequence

from hccl_mpi.formatting import format_count, format_ranks
from hccl_mpi.topology.partition import Partition
from hccl_mpi.topology.topology import Topology

MOST_SHOWN = 8


def draw(topology: Topology, *, everything: bool = False) -> str:
    """Long lists of branches and ranks lose their middle, unless `everything` is asked for."""
    tiers = [("host", topology.host_partition)]
    counts = [format_count(topology.size, "rank"), format_count(topology.host_count, "host")]
    if topology.has_host_with_several_dies:
        tiers.append(("die", topology.die_partition))
        counts.insert(1, format_count(topology.die_count, "die"))
    for depth in range(1, len(topology.layers) - 1):
        kind = "pod" if depth == 1 else f"layer {topology.layer_ids[depth]} group"
        tiers.insert(0, (kind, topology.layers[depth]))
        counts.append(format_count(len(topology.layers[depth]), kind))
    branches = _branches(tiers, range(topology.size), everything)
    return "\n".join([", ".join(counts), *branches])


def _branches(
    tiers: Sequence[tuple[str, Partition]], ranks: Sequence[int], everything: bool
) -> Iterator[str]:
    (kind, partition), *below = tiers
    groups = sorted({partition.group_of[rank] for rank in ranks})
    hidden = 0 if everything or len(groups) <= MOST_SHOWN else len(groups) - MOST_SHOWN // 2
    for group in groups[: len(groups) - hidden - 1] + groups[-1:]:
        last = group == groups[-1]
        if last and hidden:
            yield f"├─ ... {hidden} more {kind}s"
        members = partition.groups[group]
        title = f"{'└─' if last else '├─'} {kind} {group}{_name(partition.labels[group])}"
        if below:
            yield f"{title}: {format_count(len(members), 'rank')}"
            for line in _branches(below, members, everything):
                yield ("   " if last else "│  ") + line
        else:
            yield f"{title}: {format_ranks(members, len(members) if everything else MOST_SHOWN)}"


def _name(label: Hashable) -> str:
    if isinstance(label, int) or type(label) is tuple:
        return ""  # Mere numbering, not a name that anyone gave.
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(label))
    return f" ({text})"
