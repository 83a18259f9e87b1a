"""What a rank's board says. csrc/monitor writes it, and runtime/monitoring.py the notes in it."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

from hccl_mpi.formatting import format_count
from hccl_mpi.observe.board_json import ranks_in, read_json
from hccl_mpi.observe.sites import Address, Frame, call_name, is_our_thread

ANY = -1  # As a peer or a tag.
OUTSIDE_JOB = -2
SLOWEST_BYTES_PER_SECOND = 4e6  # MPI copies some datatypes byte by byte.
END_OF_TEST = "the end of the test"  # Names the communicator on which pytest's ranks meet.

_DUMPED_THREAD = re.compile(r"^(?:Current t|T)hread (0x\w+).*\n((?:  .*\n)*)", re.MULTILINE)
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Awaits(IntEnum):
    """`awaited_kind` of csrc/observe/operation.h."""

    UNKNOWN = 0
    RECEIVER = 1
    SENDER = 2
    ALL = 3
    ANY = 4
    QUEUE = 5
    END_OF_JOB = 6


class ThreadState(IntEnum):
    """`thread_state` of csrc/monitor/other_threads.h."""

    PARKED = 0
    SERVICE = 1
    ACTIVE = 2


@dataclass
class Communicator:
    id: int
    is_exact: bool
    is_inter: bool
    size: int
    name: str
    ranks: list[list[int]] | None

    def may_be(self, other: "Communicator") -> bool:
        return self.id == other.id or not (self.is_exact and other.is_exact)

    def __str__(self) -> str:
        if self.is_inter:  # Its two sides have different ids.
            return self.name or "an intercommunicator"
        size = f" of {format_count(self.size, 'rank')}" if self.size else ""
        return self.name or f"communicator {self.id % 0x10000:04x}{size}"


@dataclass
class Operation:
    kind: Awaits
    nbytes: int
    name: str
    comm: Communicator | None
    peer: int = ANY
    peer_in_job: int = ANY
    tag: int = ANY
    receiver_in_job: int | None = None
    number: int = 0  # Among MPI's collective calls on the communicator; or the key of our queue.
    signature: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Operation":
        comm = fields["comm"] and Communicator(**fields["comm"])
        fields.update(kind=Awaits(fields["kind"]), comm=comm)
        return cls(**fields)

    def shares_comm_with(self, other: "Operation") -> bool:
        return not (self.comm and other.comm) or self.comm.may_be(other.comm)


@dataclass
class Call:
    """The one that a thread is in, or else its last."""

    ident: int
    is_in_call: bool
    name: str
    addresses: list[Address]
    operations: list[Operation]
    unreceived: list[Operation]
    is_testing: bool = False  # In a loop of tests.
    waited_ms: int = 0
    is_polled: bool = False
    needs_only_one: bool = False
    count: int = 0
    nbytes: int = 0

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Call":
        caller, frames = fields.pop("caller"), fields.pop("frames", [])
        addresses = [caller, *frames] if caller else []  # Python's calls have no caller.
        fields["name"] = call_name(fields["name"], is_python=not caller)
        return cls(
            addresses=[tuple(each) for each in addresses if each],
            operations=[Operation.of(each) for each in fields.pop("operations", [])],
            unreceived=[Operation.of(each) for each in fields.pop("unreceived", [])],
            **fields,
        )


class Whereabouts:
    """It `is_fresh` if the rank has written it on request, and so is not stopped."""

    def __init__(self, text: bytes, is_fresh: bool) -> None:
        self._board = board = read_json(text)
        self.is_fresh = is_fresh
        self.rank: int = board["rank"]
        self.size: int = board["size"]
        self.job: int = board["job"]
        self.mark: int = board["mark"]
        self.call_count: int = board["call_count"]
        self.quiet_seconds: float = board["quiet_ms"] / 1000
        self.fails_on_deadlock = bool(board["fails_on_deadlock"])
        self.has_reported = bool(board["has_reported"])
        self.stacks_are_current = bool(board["notes_are_current"])
        self.calls = [Call.of(each) for each in board["threads"]]
        self.waits = [each for each in self.calls if each.is_in_call]
        self.operations = [each for wait in self.waits for each in wait.operations]
        self.has_finished = any(each.kind is Awaits.END_OF_JOB for each in self.operations)
        self.has_finished_test = any(str(each.comm) == END_OF_TEST for each in self.operations)
        self.is_done = self.has_finished or self.has_finished_test
        self._notes: dict[str, Any] = board["notes"] or {}

    @cached_property
    def queues(self) -> dict[int, tuple[int, frozenset[int] | None]]:
        """By key: the number of the running call, and the ranks that it waits for, if it does."""
        return {key: (call, ranks_in(ranks)) for key, call, ranks in self._board["queues"]}

    @cached_property
    def transfers(self) -> list[Operation]:
        """The sends and receives that may be moving. One that no thread waits for may also have
        ended long ago, so it counts only for as long as it could take."""
        begun = map(Operation.of, self._board.get("open_transfers", []))
        least_bytes = self.quiet_seconds * SLOWEST_BYTES_PER_SECOND
        return [*self.operations, *(each for each in begun if each.nbytes > least_bytes)]

    @cached_property
    def collective_calls(self) -> dict[int, int]:
        """By communicator. Of those that share an id, the most."""
        return dict(sorted(map(tuple, self._board.get("collective_calls", []))))

    @cached_property
    def stacks(self) -> dict[int, list[Frame]]:
        """By thread, the main one first. Each has its innermost frame first."""
        if dump := self._board["dump"]:
            dumped = {
                int(ident, 16): [
                    Frame(path, int(line), function)
                    for path, line, function in _DUMPED_FRAME.findall(frames)
                ]
                for ident, frames in reversed(_DUMPED_THREAD.findall(dump))
            }
            return {ident: stack for ident, stack in dumped.items() if not is_our_thread(stack)}
        stacks = self._notes.get("stacks", [])
        return {ident: [Frame(*each) for each in frames] for ident, frames in stacks}

    @property
    def has_active_thread(self) -> bool:
        """Whether one that is in no call could yet make one, or wake another that does."""
        if "other_threads" not in self._board or self._board["has_more_threads"]:
            return True
        states = dict(self._board["other_threads"])
        for thread in self._notes.get("harmless_threads", []):
            states.pop(thread, None)
        if self._notes.get("thread_for_signals") in states:
            return True
        pythons = self._notes.get("python_threads")
        if pythons is None or self._notes["compiled_code_uses_mpi"] or states.keys() & pythons:
            return any(state != ThreadState.PARKED for state in states.values())
        return ThreadState.ACTIVE in states.values()

    def bytes_moved_since(self, earlier: "Whereabouts") -> float:
        """Over TCP, less our own control messages and what MPI adds to them."""
        total, own = (
            self._board.get(name, 0) - earlier._board.get(name, 0)
            for name in ("tcp_bytes", "control_bytes")
        )
        return float(total - 1.25 * own)
