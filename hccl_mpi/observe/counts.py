"""The counts of calls that the engine does not keep."""

import operator
from collections import Counter

from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import Reason

REASONS = {int(getattr(lib, f"HCCL_{each.name}")): each.value for each in Reason}


class Usage(NamedTuple):
    """The calls of one collective on one rank."""

    calls: int = 0
    """How many have ended."""
    nbytes: int = 0
    """The larger of each call's two buffers, summed."""
    seconds: float = 0.0
    """Their time, waiting included. It is measured only for a trace or a summary."""


def add_usage(totals: dict[str, Usage], name: str, more: Usage) -> None:
    totals[name] = Usage(*map(operator.add, totals.get(name, Usage()), more))


class Counts:
    def __init__(self) -> None:
        self.handed_to_mpi: Counter[str] = Counter()
        self.accesses: dict[str, Usage] = {}  # One-sided puts and gets.


class SessionCounts(Counts):
    retired = Counts()  # Of the communicators that are gone.

    def __del__(self) -> None:
        self.retired.handed_to_mpi.update(self.handed_to_mpi)
        for name, usage in self.accesses.items():
            add_usage(self.retired.accesses, name, usage)
