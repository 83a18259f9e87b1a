"""One rank's answer to the query where it is."""

from array import array
from bisect import bisect_left
from collections import Counter
from enum import IntEnum
from functools import cached_property

from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.signatures import Signature


class State(IntEnum):
    READY = lib.HCCL_READY
    SUSPENDED = lib.HCCL_SUSPENDED
    FAILED = lib.HCCL_FAILED
    LEFT = lib.HCCL_LEFT
    UNKNOWN = lib.HCCL_UNKNOWN


class Journal:
    """A view of an `hccl_answer`. Thousands may come, so records are decoded on need."""

    def __init__(self, message: bytearray) -> None:
        self._message = message
        self._answer = answer = ffi.from_buffer("hccl_answer *", message)
        self._records = answer.journal.records
        self.key: int = answer.journal.key
        self.serial: int = answer.serial
        self.state = State(answer.journal.state)
        self.submitted: int = answer.journal.submitted
        self.started: int = answer.journal.started
        self.finished: int = answer.journal.finished
        self.in_any_call = bool(answer.in_any_call)
        self.has_left = bool(answer.leaving) or self.state is State.LEFT
        self.calls = range(max(1, self.started - lib.HCCL_JOURNAL_LENGTH + 1), self.started + 1)

    def hash(self, call: int) -> int:
        """Of this call and all before it."""
        return int(self._records[call % lib.HCCL_JOURNAL_LENGTH].hash)

    def signature(self, call: int) -> Signature:
        return Signature.of(self._records[call % lib.HCCL_JOURNAL_LENGTH].signature)

    @cached_property
    def lengths(self) -> "tuple[array[int], array[int]]":
        """Of the input and the output blocks, in bytes, in the call that was asked about.

        Empty unless that call has counts per rank. `hccl_answer` has a neighbourhood's rows.
        """
        length = self._answer.table_length
        return self._rows[:length], self._rows[length : 2 * length]

    @cached_property
    def edges(self) -> Counter[int] | None:
        """Its destinations and the complements of its sources, if it has used its topology."""
        if self._answer.edge_count < 0:
            return None
        return Counter(self._rows[2 * self._answer.table_length :])

    @cached_property
    def _rows(self) -> "array[int]":
        return array("q", self._message[ffi.sizeof("hccl_answer") :])

    def first_difference(self, other: "Journal") -> int | None:
        """Hashes are chained: once two differ, so do all later ones."""
        common = range(
            max(self.calls.start, other.calls.start), min(self.started, other.started) + 1
        )
        if not common or self.hash(common[-1]) == other.hash(common[-1]):
            return None
        return common[bisect_left(common, True, key=lambda n: self.hash(n) != other.hash(n))]
