"""Applies the timeout to calls of MPI's that have no nonblocking form, such as a window's Lock."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from hccl_mpi.native import entry
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime import job
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.monitored import Monitored

T = TypeVar("T")


def has_time_limit(session: Monitored) -> bool:
    return bool(session.options.timeout) and job.threads_may_call_mpi()


class CallInThread(Generic[T]):
    """Runs in a thread of its own, which is left behind if time is up."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._outcome = work, Future[T]()
        self._thread = threading.Thread(target=self._run, name="hccl-timeout", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            self._outcome.set_result(self._work())
        except Exception as error:
            self._outcome.set_exception(error)

    def ends_within(self, seconds: float | None) -> bool:
        self._thread.join(seconds)
        if is_left_behind := self._thread.is_alive():
            entry.keep_forever(self._work)  # MPI may still use its buffers.
        return not is_left_behind

    def finish(self, session: Monitored, wait: str, peers: tuple[int, ...]) -> None:
        """Fails the communicator unless the work ends in time."""
        limit = session.options.timeout
        if not self.ends_within(limit):
            message = f"rank {session.rank} waited {limit:g} s {wait}"
            timeout = Diagnosis("timeout", message, Result.TIMEOUT, peers)
            recovery.abort(session, watchdog.with_whereabouts(timeout))
            recovery.raise_failure(session)

    def result(self) -> T:
        return self._outcome.result()
