"""Acts on what concerns the whole job, and not one communicator: deadlocks and Ctrl-C.

Its caller holds the watchdog's lock.
"""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from hccl_mpi.native import entry, lib
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.fabric import Fabric
from hccl_mpi.runtime.faults import control
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.surveyor import Deadlock, Surveyor, print_report

SECONDS_FOR_OUTPUT = 0.2  # mpiexec drops what it has not forwarded yet.
_STANDARD_LIBRARY = sys.stdlib_module_names


class TestRunner(Protocol):
    """The pytest plugin."""

    def receive(self, notification: list[Any]) -> None: ...
    def check_wait(self, session: Any) -> None:
        """A waiting thread calls it now and then. An exception ends a wait of Python's."""

    def note_error_in_compiled_code(self, error: BaseException) -> None:
        """MPI's error handler may be about to abort the job."""


class JobWatch:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.interruption = Diagnosis("error", "the wait was interrupted", Result.REMOTE)
        # For a deadlock whose ranks are all inside MPI's own calls, where no error can reach them.
        self.end_job: Callable[[str], None] = self._abort
        self.tests: TestRunner | None = None
        self._absences: set[str] = set()
        self._surveyor = Surveyor(fabric.rank, fabric.topology.size)

    def step(self, may_call_mpi: bool) -> None:
        try:
            deadlock = self._surveyor.step(may_call_mpi)
        except Exception as error:
            # Python may be ending, or out of descriptors or stack. The program's call must go on.
            if _comes_from_signal_handler(error):
                raise
            return
        if not deadlock:
            return
        if not deadlock.is_error:
            lib.hccl_note_deadlock_report()
            print_report(deadlock.report)
        elif deadlock.waits and may_call_mpi:
            self._end_waits(deadlock)
        else:
            self.end_job(deadlock.report)

    def explain(self, timeout: Diagnosis) -> Diagnosis:
        """Adds where the ranks are. It ends the waits of a deadlock that this rank is in."""
        try:
            found = self._surveyor.explain_timeout(may_be_deadlock=timeout.kind == "timeout")
        except Exception as error:
            if _comes_from_signal_handler(error):
                raise
            return timeout
        if isinstance(found, str):
            return timeout._replace(message=f"{timeout.message}\n{found}")
        first_line = timeout.message.partition("\n")[0]
        found = found._replace(report=f"{found.report}\n{first_line}")
        self._end_waits(found._replace(waits=found.waits | {self.fabric.rank: (-1, [])}))
        return timeout._replace(kind="deadlock", message=found.report)

    def interrupt_waits(self, diagnosis: Diagnosis, queues: Iterable[int] = ()) -> None:
        """Those of this rank for MPI's messages, and for these queues of ours."""
        self.interruption = diagnosis
        lib.hccl_interrupt_waits()
        for session in filter(None, map(entry.session_with_key, queues)):
            session = session.parent or session
            session.monitor.fail(session, diagnosis)

    def report_failure(self, was_interrupted: bool) -> None:
        """Before this rank ends the job. Ctrl-C may have missed the rank that reports on it."""
        if was_interrupted and (surveyor := self._surveyor.recent_rank()) is not None:
            control.notify_job(self.fabric, [surveyor], "ctrl-c")
        lib.hccl_report_failure()

    def report_absence(self, seconds: float) -> None:
        """Other hosts may be about to time out, and no rank of this one can tell them where it is.
        Since that may also be harmless, each place is printed only once."""
        from hccl_mpi.observe.boards import take_whereabouts
        from hccl_mpi.observe.rank_lines import describe_ranks
        from hccl_mpi.observe.sites import Symbols

        own = take_whereabouts(lib.hccl_read_board(lib.hccl_own_board()), is_fresh=True)
        if not own or self._surveyor.is_seen_from_afar():
            return
        lines = describe_ranks({own.rank: own}, [own.rank], Symbols())
        if lines[-1] not in self._absences:
            self._absences.add(lines[-1])
            heading = (
                f"other hosts may be waiting for a rank that has been away for {seconds:.1f} s:"
            )
            print_report("\n".join([heading, *lines]))

    def receive(self, notification: list[Any]) -> None:
        match notification:
            case ["tests", *fields] if self.tests:
                self.tests.receive(fields)
            case ["ctrl-c"]:
                lib.hccl_print_signal_report()
            case ["deadlock", report, culprits, call_count, queues]:
                # Another rank may have caught its error, and freed this one since.
                if call_count == lib.hccl_call_count():
                    diagnosis = Diagnosis("deadlock", report, Result.TIMEOUT, tuple(culprits))
                    self.interrupt_waits(diagnosis, queues)

    def _end_waits(self, deadlock: Deadlock) -> None:
        shared = "deadlock", deadlock.report, deadlock.culprits
        for rank, wait in deadlock.waits.items():
            if rank != self.fabric.rank:
                control.notify_job(self.fabric, [rank], *shared, *wait)
        if own := deadlock.waits.get(self.fabric.rank):
            self.receive([*shared, *own])

    def _abort(self, report: str) -> None:
        why = "ending the job, since no error can be raised inside these calls of MPI's"
        print_report(f"DeadlockError: {report}\nhccl_mpi: {why}")
        time.sleep(SECONDS_FOR_OUTPUT)
        self.fabric.control.Abort(1)


def _comes_from_signal_handler(error: Exception) -> bool:
    """Only so does code run here that is neither ours nor the standard library's."""
    trace = error.__traceback__
    while trace:
        package = str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0]
        if package != "hccl_mpi" and package not in _STANDARD_LIBRARY:
            return True
        trace = trace.tb_next
    return False
