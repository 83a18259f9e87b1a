"""Counts of what ran here and what went to MPI."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hccl_mpi.schedule.collectives import Collective


class Usage(NamedTuple):
    calls: int = 0
    nbytes: int = 0
    seconds: float = 0.0  # Measured only while a trace or a summary is being made.


@dataclass(frozen=True)
class Stats:
    """One rank's counts."""

    calls: int = 0
    fast_launches: int = 0
    aicpu_calls: int = 0
    scratch_bytes: int = 0
    by_collective: dict[str, Usage] = field(default_factory=dict)
    handed_to_mpi: dict[str, int] = field(default_factory=dict)

    def __add__(self, other: "Stats") -> "Stats":
        by_collective = dict(self.by_collective)
        for name, (calls, nbytes, seconds) in other.by_collective.items():
            old = by_collective.get(name, Usage())
            by_collective[name] = Usage(
                old.calls + calls, old.nbytes + nbytes, old.seconds + seconds
            )
        return Stats(
            self.calls + other.calls,
            self.fast_launches + other.fast_launches,
            self.aicpu_calls + other.aicpu_calls,
            max(self.scratch_bytes, other.scratch_bytes),
            by_collective,
            dict(Counter(self.handed_to_mpi) + Counter(other.handed_to_mpi)),
        )


def stats_of(
    status: Any, handed_to_mpi: Mapping[str, int], transfers: Mapping[str, Usage]
) -> Stats:
    by_collective = {
        Collective(index).method: Usage(calls, status.bytes[index], status.nanoseconds[index] / 1e9)
        for index, calls in enumerate(status.calls)
        if calls
    } | dict(transfers)
    total = sum(usage.calls for usage in by_collective.values())
    counts = total, status.fast_launches, status.aicpu_calls, status.scratch_bytes
    return Stats(*counts, by_collective, dict(handed_to_mpi))


# Of the communicators that are gone.
retired = Stats()


def retire(stats: Stats) -> None:
    global retired
    retired += stats
