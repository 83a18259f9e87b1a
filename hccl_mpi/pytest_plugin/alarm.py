"""Gets a rank out of a test that another rank has failed, or else ends the job."""

from collections.abc import Callable
from typing import Any, NoReturn

from hccl_mpi.errors import DeadlockError, HcclError
from hccl_mpi.native import entry, lib
from hccl_mpi.pytest_plugin.last_words import LastWords
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import control, watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis

INTERRUPTION = "interrupted, because the test has failed on rank"


class Interrupted(HcclError):
    """Ends a wait of Python's. One of compiled code ignores it, and might else abort the job."""


class Alarm:
    """It is the `TestRunner` of the job's watch."""

    def __init__(self, rank: int, last_words: LastWords, is_of_test: Callable[[], bool]) -> None:
        """`is_of_test` says whether the calling thread may be interrupted."""
        self._rank, self._last_words, self._is_of_test = rank, last_words, is_of_test
        self._meeting = 0  # The number of the next one.
        self._failures: dict[int, dict[int, str]] = {}  # By meeting and rank.
        self._watch = watch = watchdog.job_watch
        self._interruption = watch.interruption if watch else None
        if watch:
            watch.tests, watch.end_job = self, self._end_deadlock
            last_words.tell_first_host = self._tell_first_host
            lib.hccl_fail_on_deadlock()

    def note_failure(self, rank: int, text: str) -> None:
        self._failures.setdefault(self._meeting, {})[rank] = text

    def announce(self) -> None:
        """This rank's failure, unless another has been announced."""
        failures = self._known_failures()
        if self._watch and list(failures) == [self._rank]:
            fabric = self._watch.fabric
            others = (rank for rank in range(fabric.topology.size) if rank != self._rank)
            fields = "failed", self._meeting, self._rank, failures[self._rank]
            control.notify_job(fabric, others, "tests", *fields)

    def fail_collectives(self) -> None:
        """For ranks that only test their requests, or that wait in compiled code."""
        for session in entry.sessions():
            watchdog.report_failure(session.parent or session, self._diagnosis())

    def has_seen_deadlock(self) -> bool:
        """Since the last meeting. The test may have caught the error."""
        return bool(self._watch and self._watch.interruption is not self._interruption)

    def end_meeting(self) -> None:
        self._failures.pop(self._meeting, None)
        self._meeting += 1
        self._interruption = self._watch.interruption if self._watch else None

    def end_job(self, why: str, report: str = "") -> NoReturn:
        self._last_words.end_job(self._describe_failures(report), why)

    def receive(self, notification: list[Any]) -> None:
        match notification:
            case ["failed", meeting, rank, text] if meeting >= self._meeting:
                self._failures.setdefault(meeting, {})[rank] = text
            case ["last words", failure, occasion]:
                self._last_words.write_for_first_rank(failure, occasion)

    def check_wait(self, session: Any) -> None:
        __tracebackhide__ = True
        if self._known_failures() and self._is_of_test():
            diagnosis = self._diagnosis()
            if session:  # So that its other ranks learn the true cause.
                watchdog.report_failure(session.parent or session, diagnosis)
            else:
                raise Interrupted(diagnosis.message, Result.REMOTE)

    def note_error_in_compiled_code(self, error: BaseException) -> None:
        if isinstance(error, DeadlockError) or (
            isinstance(error, HcclError)
            and not isinstance(error, Interrupted)
            and self._known_failures()
        ):
            report = (
                f"{type(error).__name__}: {error}\n\nhccl_mpi: compiled code on rank {self._rank} "
                "gets this error, which ends the job unless that code handles it"
            )
            self._last_words.write(self._describe_failures(report), self._meeting)

    def _known_failures(self) -> dict[int, str]:
        return dict(self._failures.get(self._meeting, {}))

    def _describe_failures(self, report: str) -> str:
        texts = [f"failed on rank {rank}: {text}" for rank, text in self._known_failures().items()]
        return "\n\n".join(filter(None, [*texts, report]))

    def _diagnosis(self) -> Diagnosis:
        first = next(iter(self._known_failures()), self._rank)
        return Diagnosis("error", f"{INTERRUPTION} {first}", Result.REMOTE)

    def _end_deadlock(self, report: str) -> None:
        why = "no error can be raised inside these calls of MPI's"
        self.end_job(why, f"DeadlockError: {report}")

    def _tell_first_host(self, failure: str, occasion: int) -> None:
        assert self._watch
        fabric = self._watch.fabric
        ranks = set(fabric.topology.hosts[fabric.topology.host_of(0)]) - {self._rank}
        control.notify_job(fabric, ranks, "tests", "last words", failure, occasion)
