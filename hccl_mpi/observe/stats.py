"""Counts of what ran here and what went to MPI."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.counts import REASONS, Counts, SessionCounts, Usage, add_usage
from hccl_mpi.schedule.collectives import CALL_KINDS


@dataclass(frozen=True)
class Stats:
    """One rank's counts on one communicator, from `Comm.stats`. Two of them can be added."""

    calls: int = 0
    """The collectives and transfers that ran in this library."""
    fast_launches: int = 0
    """Those of them whose plan was there already, so that Python did not have to make it."""
    aicpu_calls: int = 0
    """Those of them that were given to the background thread."""
    scratch_bytes: int = 0
    """The most scratch memory that a call has used."""
    by_collective: dict[str, Usage] = field(default_factory=dict)
    """By mpi4py's name. Alltoallw counts as Alltoallv, and your own operators as "operator"."""
    handed_to_mpi: dict[str, int] = field(default_factory=dict)
    """The calls that MPI's own collectives ran, by reason."""
    direct_gpu_calls: int = 0
    """The calls that kept their data on the GPUs, with `gpu_path="direct"`."""
    direct_gpu_failure: str = ""
    """What has made the ranks give that path up, if anything."""

    def __add__(self, other: "Stats") -> "Stats":
        by_collective = dict(self.by_collective)
        for name, usage in other.by_collective.items():
            add_usage(by_collective, name, usage)
        return Stats(
            self.calls + other.calls,
            self.fast_launches + other.fast_launches,
            self.aicpu_calls + other.aicpu_calls,
            max(self.scratch_bytes, other.scratch_bytes),
            by_collective,
            dict(Counter(self.handed_to_mpi) + Counter(other.handed_to_mpi)),
            self.direct_gpu_calls + other.direct_gpu_calls,
            self.direct_gpu_failure or other.direct_gpu_failure,
        )


def _of_counts(counts: Counts) -> Stats:
    calls = sum(usage.calls for usage in counts.accesses.values())
    return Stats(calls, 0, 0, 0, dict(counts.accesses), dict(counts.handed_to_mpi))


def _of_engine(status: Any, hand_overs: Sequence[int]) -> Stats:
    """`status` is an `hccl_status`, and `hand_overs` are by `hccl_reason`."""
    by_collective = {
        kind.method: Usage(calls, status.bytes[kind], status.nanoseconds[kind] / 1e9)
        for kind in CALL_KINDS.values()
        if (calls := status.calls[kind])
    }
    counts = sum(status.calls), status.fast_launches, status.aicpu_calls, status.scratch_bytes
    handed_over = {words: hand_overs[code] for code, words in REASONS.items() if hand_overs[code]}
    direct_failure = ffi.string(status.direct_failure).decode()
    return Stats(*counts, by_collective, handed_over, status.direct_calls, direct_failure)


def stats_of(session: Any) -> Stats:
    hand_overs = array("Q", session.packed_hand_overs)
    return _of_engine(lib.hccl_comm_status(session.comm), hand_overs) + _of_counts(session.counts)


def retired() -> Stats:
    """Of the communicators that are gone."""
    hand_overs = [*map(lib.hccl_other_hand_overs, range(lib.HCCL_REASON_COUNT))]
    return _of_engine(lib.hccl_retired_status(), hand_overs) + _of_counts(SessionCounts.retired)
