"""Counts of what ran here and what went to MPI."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hccl_mpi._native import lib
from hccl_mpi.schedule.collectives import CALL_KINDS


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


class Tally:
    """The counts that the engine does not keep."""

    def __init__(self) -> None:
        self.handed_to_mpi: Counter[str] = Counter()
        self.accesses: dict[str, Usage] = {}  # One-sided puts and gets.

    def count_access(self, name: str, nbytes: int, seconds: float) -> None:
        old = self.accesses.get(name, Usage())
        self.accesses[name] = Usage(old.calls + 1, old.nbytes + nbytes, old.seconds + seconds)

    def stats(self) -> Stats:
        calls = sum(usage.calls for usage in self.accesses.values())
        return Stats(calls, 0, 0, 0, dict(self.accesses), dict(self.handed_to_mpi))


def stats_of(status: Any) -> Stats:
    """`status` is an `hccl_status`."""
    by_collective = {
        kind.method: Usage(calls, status.bytes[kind], status.nanoseconds[kind] / 1e9)
        for kind, calls in zip(CALL_KINDS, status.calls, strict=True)
        if calls
    }
    counts = sum(status.calls), status.fast_launches, status.aicpu_calls, status.scratch_bytes
    return Stats(*counts, by_collective)


_retired_tallies = Stats()


def retire(tally: Tally) -> None:
    global _retired_tallies
    _retired_tallies += tally.stats()


def retired() -> Stats:
    """Of the communicators that are gone."""
    return stats_of(lib.hccl_retired_status()) + _retired_tallies
