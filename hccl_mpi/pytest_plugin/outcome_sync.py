"""Where the ranks tell each other how a test went, and repair what a failure has broken."""

import math
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
from mpi4py import MPI

from hccl_mpi.api.comm import Comm
from hccl_mpi.errors import DeadlockError, HcclError
from hccl_mpi.native import entry
from hccl_mpi.observe.whereabouts import END_OF_TEST
from hccl_mpi.pytest_plugin.alarm import INTERRUPTION, Alarm
from hccl_mpi.pytest_plugin.last_words import LastWords
from hccl_mpi.pytest_plugin.leftovers import Leftovers
from hccl_mpi.pytest_plugin.results import Results
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.backoff import backoff

T = TypeVar("T")

# Ranks that come by themselves within this time keep their own outcome.
SECONDS_BEFORE_INTERRUPTING = 0.25
# By then the ranks have the traceback, for which compiled code may leave no time afterwards.
SECONDS_BEFORE_FAILING_COLLECTIVES = 0.75
SECONDS_BETWEEN_LOOKS = 0.02
SECONDS_TO_RESUME = 20.0
MOST_FAILURES_SHOWN = 4


class Verdict(NamedTuple):
    others: dict[int, str]  # Their failures, except those that come from being interrupted.
    was_expected: bool = False  # No rank has failed but by an expected failure's interruption.


class OutcomeSync:
    def __init__(self, patience: float, results: Results) -> None:
        """Collective."""
        world = MPI.Intracomm(MPI.COMM_WORLD)
        if not watchdog.job_watch:  # It starts with the first Comm.
            with suppress(HcclError):  # The test's own will raise it again.
                self._first_comm = Comm(world.Dup())
        self._comm: MPI.Intracomm = entry.call_in_mpi(world.Dup)
        self._comm.Set_name(END_OF_TEST)
        self._rank, self._patience = self._comm.Get_rank(), patience
        self._meeting_thread: int | None = None
        self._was_troubled = False
        self.leftovers = Leftovers(self._comm)
        self._alarm = Alarm(self._rank, LastWords(self._comm, results), self._may_interrupt)
        results.share_junit(self._rank, self.compare)

    def compare(self, value: T) -> list[T]:
        return self._comm.allgather(value)

    def exchange(self, failure: str, expected_failure: str, is_last: bool) -> Verdict:
        """`is_last` is for the meeting after a test's teardown."""
        self._meeting_thread = threading.get_ident()
        if own := failure or expected_failure:
            self._alarm.note_failure(self._rank, own)
        is_troubled = self._meet(bool(own))
        verdict = self._judge(failure, expected_failure) if is_troubled else Verdict({})
        # A teardown may send what the failed test should have received.
        if is_troubled or self._was_troubled:
            self._repair()
        self.leftovers.frees.free_all()
        self._was_troubled = is_troubled and not is_last
        self._alarm.end_meeting()
        self._meeting_thread = None
        return verdict

    def _may_interrupt(self) -> bool:
        return threading.get_ident() != self._meeting_thread and self.leftovers.is_thread_of_test()

    def _meet(self, has_failed: bool) -> bool:
        """Returns whether any rank has failed or has been in a deadlock."""
        count = np.array([has_failed or self._alarm.has_seen_deadlock()], np.int32)
        request = self._comm.Iallreduce(MPI.IN_PLACE, count)
        began, has_announced = time.monotonic(), False
        next_look = SECONDS_BEFORE_INTERRUPTING + backoff(self._rank, self._comm.Get_size())

        def all_have_come() -> bool:
            nonlocal next_look, has_announced
            if has_failed and (waited := time.monotonic() - began) > next_look:
                next_look = waited + SECONDS_BETWEEN_LOOKS
                if not has_announced:
                    has_announced = True
                    self._alarm.announce()
                if waited > SECONDS_BEFORE_FAILING_COLLECTIVES:
                    self._alarm.fail_collectives()
                if waited > self._patience:
                    self._alarm.end_job(
                        f"other ranks have not finished this test within {self._patience:g} s"
                    )
            return request.Test()

        while request:  # One long wait, or the rank would never look stuck.
            with suppress(DeadlockError):  # It is meant for another thread.
                entry.wait_until(all_have_come, math.inf, request)
        return bool(count[0])

    def _judge(self, failure: str, expected_failure: str) -> Verdict:
        outcomes = self.compare((failure, expected_failure))
        failed = {rank: text for rank, (text, _) in enumerate(outcomes) if text}
        expected = {rank: text for rank, (_, text) in enumerate(outcomes) if text}
        causes = {rank: text for rank, text in failed.items() if INTERRUPTION not in text}
        shown = list((causes or expected or failed).items())[:MOST_FAILURES_SHOWN]
        for rank, text in shown:
            self._alarm.note_failure(rank, text)
        if expected and not causes:
            return Verdict({}, was_expected=True)
        return Verdict({rank: text for rank, text in shown if rank != self._rank})

    def _repair(self) -> None:
        if obstacle := self.leftovers.clear():
            if self._rank:  # Rank 0 can write its own log this time.
                self._comm.Barrier()
            self._alarm.end_job(obstacle)
        # A message for a communicator that was freed may reach one that is made here.
        why = "the communicators could not be resumed"
        limit = threading.Timer(max(self._patience, SECONDS_TO_RESUME), self._alarm.end_job, [why])
        limit.start()
        try:
            self._resume_all()
        finally:
            limit.cancel()
            limit.join()

    def _resume_all(self) -> None:
        """Each communicator that all of its ranks still hold, in the same order everywhere."""
        sessions = {session.key: session for session in entry.sessions() if not session.parent}
        holders = Counter(key for keys in self.compare(list(sessions)) for key in keys)
        everyone = self._comm.Get_group()  # MPICH 4.3 crashes on a part of another's group.
        for key, session in sorted(sessions.items()):
            if holders[key] == session.size:
                ranks = session.family.fabric.group.Translate_ranks(session.fabric_ranks, everyone)
                group = everyone.Incl(ranks)
                # Not from the fabric's own: Open MPI does this by messages on the parent.
                plain = self._comm.Create_group(group)
                recovery.resume(session, plain)
                plain.Free()
                group.Free()
        everyone.Free()
