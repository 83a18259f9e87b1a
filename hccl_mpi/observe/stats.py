"""Counts of what ran here and what went to MPI."""

from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import Reason
from hccl_mpi.schedule.collectives import CALL_KINDS

REASONS = {int(getattr(lib, f"HCCL_{each.name}")): each.value for each in Reason}


class Usage(NamedTuple):
    """The calls of one collective on one rank."""

    calls: int = 0
    """How many have ended."""
    nbytes: int = 0
    """The larger of each call's two buffers, summed."""
    seconds: float = 0.0
    """Their time, waiting included. It is measured only for a trace or a summary."""


class Stats(SimpleNamespace):
    """One rank's counts on one communicator, from `Comm.stats`. Two of them can be added."""

    calls: int
    """The collectives and transfers that ran in this library."""
    fast_launches: int
    """Those of them whose plan was there already, so that Python did not have to make it."""
    aicpu_calls: int
    """Those of them that were given to the background thread."""
    scratch_bytes: int
    """The most scratch memory that a call has used."""
    by_collective: dict[str, Usage]
    """By mpi4py's name. Alltoallw counts as Alltoallv, and your own operators as "operator"."""
    handed_to_mpi: dict[str, int]
    """The calls that MPI's own collectives ran, by reason."""
    direct_gpu_calls: int
    """The calls that kept their data on the GPUs, with `gpu_path="direct"`."""
    direct_gpu_failure: str
    """What has made the ranks give that path up, if anything."""

    def __init__(self, **counts: Any) -> None:
        """Those that are not given are zero or empty."""
        super().__init__(**{name: kind() for name, kind in Stats.__annotations__.items()} | counts)

    def __add__(self, other: "Stats") -> "Stats":
        by_collective = dict(self.by_collective)
        for name, (calls, nbytes, seconds) in other.by_collective.items():
            old = by_collective.get(name, Usage())
            by_collective[name] = Usage(
                old.calls + calls, old.nbytes + nbytes, old.seconds + seconds
            )
        return Stats(
            calls=self.calls + other.calls,
            fast_launches=self.fast_launches + other.fast_launches,
            aicpu_calls=self.aicpu_calls + other.aicpu_calls,
            scratch_bytes=max(self.scratch_bytes, other.scratch_bytes),
            by_collective=by_collective,
            handed_to_mpi=dict(Counter(self.handed_to_mpi) + Counter(other.handed_to_mpi)),
            direct_gpu_calls=self.direct_gpu_calls + other.direct_gpu_calls,
            direct_gpu_failure=self.direct_gpu_failure or other.direct_gpu_failure,
        )


class Counts:
    """The counts that the engine does not keep."""

    of_the_gone = Stats()

    def __init__(self) -> None:
        self.handed_to_mpi: Counter[str] = Counter()
        self.accesses: dict[str, Usage] = {}  # One-sided puts and gets.

    def count_access(self, name: str, nbytes: int, seconds: float) -> None:
        old = self.accesses.get(name, Usage())
        self.accesses[name] = Usage(old.calls + 1, old.nbytes + nbytes, old.seconds + seconds)

    def stats(self) -> Stats:
        calls = sum(usage.calls for usage in self.accesses.values())
        return Stats(
            calls=calls, by_collective=dict(self.accesses), handed_to_mpi=dict(self.handed_to_mpi)
        )

    def __del__(self) -> None:
        type(self).of_the_gone += self.stats()


def stats_of(status: Any, hand_overs: Sequence[int]) -> Stats:
    """`status` is an `hccl_status`, and `hand_overs` are by `hccl_reason`."""
    by_collective = {
        kind.method: Usage(calls, status.bytes[kind], status.nanoseconds[kind] / 1e9)
        for kind in CALL_KINDS.values()
        if (calls := status.calls[kind])
    }
    handed_over = {words: hand_overs[code] for code, words in REASONS.items() if hand_overs[code]}
    return Stats(
        calls=sum(status.calls),
        fast_launches=status.fast_launches,
        aicpu_calls=status.aicpu_calls,
        scratch_bytes=status.scratch_bytes,
        by_collective=by_collective,
        handed_to_mpi=handed_over,
        direct_gpu_calls=status.direct_calls,
        direct_gpu_failure=ffi.string(status.direct_failure).decode(),
    )


def retired() -> Stats:
    """Of the communicators that are gone."""
    hand_overs = [*map(lib.hccl_other_hand_overs, range(lib.HCCL_REASON_COUNT))]
    return stats_of(lib.hccl_retired_status(), hand_overs) + Counts.of_the_gone
