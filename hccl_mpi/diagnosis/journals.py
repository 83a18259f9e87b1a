"""One rank's answer to the question where it is."""

from array import array
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis.signatures import Signature


class State(IntEnum):
    """In the order of `hccl_state` in csrc/api.h."""

    READY = 0
    SUSPENDED = 1
    FAILED = 2
    LEFT = 3
    UNKNOWN = 4


class Record(NamedTuple):
    hash: int  # Of this call and all before it.
    signature: Signature


@dataclass(frozen=True)
class Journal:
    key: int
    serial: int
    state: State
    submitted: int
    started: int
    finished: int
    in_any_call: bool
    records: dict[int, Record]  # The latest calls, by number.
    # In bytes, for the call that was asked about if it has counts per rank.
    input_lengths: list[int]
    output_lengths: list[int]

    @classmethod
    def read(cls, message: bytes | bytearray) -> "Journal":
        answer = ffi.from_buffer("hccl_answer *", message)
        raw, length = answer.journal, lib.HCCL_JOURNAL_LENGTH
        records = {}
        for call in range(max(1, raw.started - length + 1), raw.started + 1):
            record = raw.records[call % length]
            records[call] = Record(record.hash, Signature.of(record.signature))
        lengths = array("q", message[ffi.sizeof("hccl_answer") :]).tolist()
        return cls(
            raw.key,
            answer.serial,
            State(raw.state),
            raw.submitted,
            raw.started,
            raw.finished,
            bool(answer.in_any_call),
            records,
            lengths[: answer.table_length],
            lengths[answer.table_length :],
        )
