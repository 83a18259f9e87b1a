"""Where the ranks tell each other how a test went, and repair what a failure has broken."""

import sys
import time
from collections import Counter
from typing import TypeVar

import numpy as np
from mpi4py import MPI

from hccl_mpi.drop_in.failure import end_job
from hccl_mpi.native import entry
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis

T = TypeVar("T")

# Ranks that come by themselves within this time keep their own outcome.
SECONDS_BEFORE_INTERRUPTING = 0.25
SECONDS_BETWEEN_LOOKS = 0.02
MOST_FAILURES_SHOWN = 4
_INTERRUPTION = "interrupted, because the test has failed on rank"


class OutcomeSync:
    def __init__(self, patience: float) -> None:
        """Collective."""
        self._comm: MPI.Intracomm = entry.call_in_mpi(MPI.Intracomm(MPI.COMM_WORLD).Dup)
        self._rank, self._patience = self._comm.Get_rank(), patience

    def compare(self, value: T) -> list[T]:
        return self._comm.allgather(value)

    def exchange(self, failure: str, left_early: bool) -> dict[int, str]:
        """Returns other ranks' failures, except those that come from being interrupted."""
        troubled = bool(failure) or left_early
        count = np.array([troubled], np.int32)
        was_interrupted = _INTERRUPTION in failure
        self._wait(self._comm.Iallreduce(MPI.IN_PLACE, count), failure, troubled)
        if not count[0]:
            return {}
        reports = self.compare((was_interrupted, self._rank, failure))
        self._resume_all()
        failed = [report for report in reports if report[2]]
        causes = [report for report in failed if not report[0]] or failed
        shown = causes[:MOST_FAILURES_SHOWN]
        return {rank: text for _, rank, text in shown if rank != self._rank}

    def _wait(self, request: MPI.Request, failure: str, troubled: bool) -> None:
        began = time.monotonic()
        while not entry.wait_until(request.Test, SECONDS_BETWEEN_LOOKS):
            waited = time.monotonic() - began
            if troubled and waited > self._patience:
                self._give_up(failure)
            if troubled and waited > SECONDS_BEFORE_INTERRUPTING:
                message = f"{_INTERRUPTION} {self._rank}"
                for session in entry.sessions():
                    watchdog.report_failure(
                        session.parent or session, Diagnosis("error", message, Result.REMOTE)
                    )
            watchdog.attend()

    def _give_up(self, failure: str) -> None:
        print(
            f"\nFAILED on rank {self._rank}: {failure or 'a test that was expected to fail'}\n"
            f"hccl_mpi: ending the job, because other ranks have not finished this test within "
            f"{self._patience:g} s. MPI's own calls, such as recv, cannot be interrupted.",
            file=sys.stderr,
        )
        end_job(1)

    def _resume_all(self) -> None:
        """Each communicator that all of its ranks still hold, in the same order everywhere."""
        sessions = {session.key: session for session in entry.sessions() if not session.parent}
        holders = Counter(key for keys in self.compare(list(sessions)) for key in keys)
        for key, session in sorted(sessions.items()):
            if holders[key] == session.size:
                group = session.family.fabric.group.Incl(session.fabric_ranks)
                # Not from the fabric's own: Open MPI does this by messages on the parent.
                plain = self._comm.Create_group(group)
                recovery.resume(session, plain)
                plain.Free()
                group.Free()
