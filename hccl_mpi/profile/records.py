"""What one rank has recorded. csrc/observe/profile.c writes it."""

from functools import cache
from typing import Any, NamedTuple

from hccl_mpi.observe.board_json import ranks_in, read_json
from hccl_mpi.observe.sites import Address, Frame

NO_SITE = -1
IN_CALL = -2
NO_ONE = -1


class RecordedSite(NamedTuple):
    call: str
    address: Address | None
    python: list[Frame]
    runs_here: bool
    calls: int
    nanoseconds: int
    nbytes: int


class Stretch(NamedTuple):
    """The time within a call, or between two. Its sites are numbers in the rank's own list."""

    began_ns: int
    ended_ns: int
    site: int
    next_site: int
    awaited: int  # A rank, NO_ONE, or below that a group.


class Record:
    def __init__(self, board: dict[str, Any]) -> None:
        profile, notes = board["profile"], board["notes"] or {}
        self.host: str = board["host"]
        self.stats: dict[str, Any] | None = notes.get("stats")
        self.gpus: dict[str, Any] | None = notes.get("gpus")
        self.ended_ns: int = profile["ended_ns"]
        self.in_calls_ns: int = profile["in_calls_ns"]
        self.messages: int = profile["messages"]
        self.level: int = profile["level"]
        self.interval_ns: int = profile["interval_ns"]
        self.bytes_to: list[list[int]] = profile["bytes"]
        self._groups = [_share(ranks_in(each) or frozenset()) for each in profile["groups"]]
        self.sites = [
            RecordedSite(call, address and tuple(address), [Frame(*each) for each in python], *rest)
            for call, address, python, *rest in profile["sites"]
        ]
        self.samples: list[Stretch] = []
        for run in profile["samples"]:
            self.samples += [Stretch._make(run[1:])] * run[0]

    def group(self, awaited: int) -> frozenset[int]:
        return self._groups[NO_ONE - 1 - awaited]

    def thin_out(self, level: int) -> None:
        """As C would have done, had this rank gone on for longer."""
        while self.level < level:
            from hccl_mpi.native import lib

            self.level += 1
            self.interval_ns *= 2
            kept = (lib.hccl_kept_sample(self.level, n) for n in range(len(self.samples) // 2))
            self.samples = [self.samples[index] for index in kept]


@cache
def _share(group: frozenset[int]) -> frozenset[int]:
    """Equal groups are then identical, which is quicker to test."""
    return group


def read_record(line: bytes) -> Record | None:
    board = read_json(line)
    return Record(board) if board and "profile" in board else None
