"""Looks at the whole job while this rank waits for long: for a deadlock, and for Ctrl-C's report.

One rank does this for all. The others see on their boards that it has been there, and hold back.
"""

import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.runtime.faults.backoff import backoff

if TYPE_CHECKING:  # They are imported on need, since most jobs never wait for so long.
    from hccl_mpi.observe.deadlocks import Job
    from hccl_mpi.observe.sites import Symbols

# In seconds.
FIRST_SURVEY_AFTER = 1.0
BETWEEN_SURVEYS = 1.2
LONGEST_SURVEY = 0.7
DEADLOCK_AFTER = 3.0
DEADLOCK_AT_TIMEOUT_AFTER = 0.2  # The call fails either way.
ADDR2LINE_IN_A_LEGAL_WAIT = 0.3

# Claims below these are those of ranks that have failed: see csrc/observe/survey.h.
_CLAIM_WITH_MPI, _CLAIM_WITHOUT_MPI = 1 << 29, 1 << 30


class Deadlock(NamedTuple):
    report: str
    culprits: list[int]
    is_error: bool
    # For each rank that can be interrupted: its count of calls, and the queues that it waits for.
    waits: dict[int, tuple[int, list[int]]]


class Surveyor:
    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._size = rank, size
        self._began: float | None = None
        self._next = 0.0
        self._wishes: int = lib.HCCL_WANTS_STACKS
        self._earlier: Job = {}
        self._quick_symbols: Symbols | None = None

    def step(self, may_call_mpi: bool) -> Deadlock | None:
        """It never waits for other ranks. A deadlock that is no error is found only once."""
        now = time.monotonic()
        claim = (_CLAIM_WITH_MPI if may_call_mpi else _CLAIM_WITHOUT_MPI) + self._rank
        if self._began is not None and now - self._began > 2 * LONGEST_SURVEY:
            self._began = None  # It belongs to an earlier wait.
        if self._began is None:
            if now >= self._next and self._is_due(claim):
                self._began = now
                lib.hccl_begin_survey(self._wishes, claim)
                lib.hccl_advance_survey(may_call_mpi)
        elif lib.hccl_advance_survey(may_call_mpi) or now - self._began > LONGEST_SURVEY:
            self._began, self._next = None, now + BETWEEN_SURVEYS
            if lib.hccl_recent_surveyor() == claim:
                return self._study()
        return None

    def _is_due(self, claim: int) -> bool:
        if lib.hccl_quiet_seconds() < FIRST_SURVEY_AFTER + 3 * backoff(self._rank, self._size):
            return False
        other = lib.hccl_recent_surveyor()
        if other in (-1, claim) or claim < _CLAIM_WITHOUT_MPI <= other:
            return True
        if self._earlier:  # The other has taken over.
            self._earlier = {}
            lib.hccl_report_on_signals(b"")
        return False

    def _study(self) -> Deadlock | None:
        from hccl_mpi.observe.boards import surveyed_job
        from hccl_mpi.observe.deadlocks import find_deadlock, has_stayed, is_stuck
        from hccl_mpi.observe.rank_lines import describe_ranks
        from hccl_mpi.observe.sites import Symbols
        from hccl_mpi.observe.whereabouts import Awaits

        job, earlier = surveyed_job(self._size), self._earlier
        self._earlier = job
        # The list can be long, so it is asked for only where it is needed.
        is_needed = any(one.kind is Awaits.ALL for each in job.values() for one in each.operations)
        self._wishes = lib.HCCL_WANTS_STACKS | is_needed * lib.HCCL_WANTS_COLLECTIVE_CALLS
        self._quick_symbols = self._quick_symbols or Symbols(
            0 if _catches_sigchld() else ADDR2LINE_IN_A_LEGAL_WAIT
        )
        lines = describe_ranks(job, range(self._size), self._quick_symbols)
        text = "\n".join(["", "hccl_mpi: interrupted while the ranks were here:", *lines, ""])
        lib.hccl_report_on_signals(text.encode())
        stuck = {
            rank
            for rank, each in job.items()
            if is_stuck(each, DEADLOCK_AFTER) and has_stayed(each, earlier.get(rank))
        }
        dead = find_deadlock(job, stuck)
        # Ranks that came a moment later would else be missing from the only report.
        are_coming = find_deadlock(job, {rank for rank in job if is_stuck(job[rank], 0)}) - dead
        is_recent = dead and min(job[rank].quiet_seconds for rank in dead) < 2 * DEADLOCK_AFTER
        if not dead or (are_coming and is_recent):
            return None
        deadlock = _describe(job, dead)
        if not deadlock.is_error and any(each.has_reported for each in job.values()):
            return None
        return deadlock

    def recent_rank(self) -> int | None:
        claim = lib.hccl_recent_surveyor()
        return claim % _CLAIM_WITH_MPI if claim >= _CLAIM_WITH_MPI else None

    def is_seen_from_afar(self) -> bool:
        return bool(0 <= lib.hccl_recent_surveyor() < _CLAIM_WITHOUT_MPI)

    def look_at_once(self) -> "Job":
        """It waits for the answers, and so is for a call that is about to fail."""
        from hccl_mpi.observe.boards import ALL_THERE_IS_TO_KNOW, surveyed_job

        self._began, end = None, time.monotonic() + LONGEST_SURVEY
        lib.hccl_begin_survey(ALL_THERE_IS_TO_KNOW, -1)
        while not lib.hccl_advance_survey(True) and time.monotonic() < end:
            lib.hccl_answer_queries()
            time.sleep(0.002)
        return surveyed_job(self._size)

    def explain_timeout(self, may_be_deadlock: bool) -> Deadlock | str:
        """The deadlock that this rank is in, or else lines that say where all ranks are."""
        from hccl_mpi.observe.deadlocks import find_deadlock, is_stuck
        from hccl_mpi.observe.rank_lines import describe_ranks
        from hccl_mpi.observe.sites import Symbols

        job = self.look_at_once()
        stuck = {rank for rank, each in job.items() if is_stuck(each, DEADLOCK_AT_TIMEOUT_AFTER)}
        if may_be_deadlock and self._rank in (dead := find_deadlock(job, stuck)):
            return _describe(job, dead)
        lines = describe_ranks(job, range(self._size), Symbols())
        return "\n".join(["The job's ranks are here:", *lines])


def _catches_sigchld() -> bool:
    """Such a program would take addr2line for a child of its own."""
    with open("/proc/self/status", "rb") as status:
        caught = next(line for line in status if line.startswith(b"SigCgt:"))
    return bool(int(caught.split()[1], 16) >> (signal.SIGCHLD - 1) & 1)


def _describe(job: "Job", dead: set[int]) -> Deadlock:
    from hccl_mpi.observe.hang_reports import report_deadlock
    from hccl_mpi.observe.sites import Symbols
    from hccl_mpi.observe.whereabouts import Awaits

    waiting = [job[rank] for rank in dead if not job[rank].is_done]
    waits = {
        each.rank: (
            each.call_count,
            [one.number for one in each.operations if one.kind is Awaits.QUEUE],
        )
        for each in waiting
        if all(wait.is_polled for wait in each.waits)
    }
    is_error = any(job[rank].fails_on_deadlock for rank in dead)
    return Deadlock(*report_deadlock(job, dead, Symbols()), is_error, waits)


def print_report(text: str) -> None:
    """In one piece, and past any redirection of `sys.stderr`: the job may never get to end it."""
    with suppress(AttributeError, OSError, ValueError):
        assert sys.__stderr__
        sys.__stderr__.write(f"hccl_mpi: {text}\n")
        sys.__stderr__.flush()
