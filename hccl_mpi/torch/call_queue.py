"""Starts a group's collectives in the order in which the program made them."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import takewhile

from hccl_mpi.api.comm import Comm
from hccl_mpi.native import BoundCall, entry
from hccl_mpi.torch.tensors import Step, Tensor
from hccl_mpi.torch.work import Work


class InThread:
    """A call that a thread runs, for `Work`."""

    def __init__(self, future: Future[None]) -> None:
        self._future = future

    def poll(self) -> bool:
        return self._future.done()

    def wait(self) -> None:
        self._future.result()

    def wait_at_most(self, seconds: float | None) -> bool:
        return bool(wait([self._future], seconds).done)

    def sleep_a_while(self) -> bool:
        return self.wait_at_most(None)


class CallQueue:
    """The engine keeps that order by itself. But the later parts of a sparse sum are known only
    when its first has ended, so a thread runs those, and the calls that come meanwhile."""

    def __init__(self, comm: Comm) -> None:
        self._has_threads = not comm._why_nonblocking_goes_to_mpi()
        self._spans_hosts = comm._session.context.topology.host_count > 1
        self._thread = ThreadPoolExecutor(1, "hccl-torch-sparse")  # It starts on demand.
        self._last_in_thread: InThread | None = None
        self._unfinished: dict[Work, None] = {}  # They have steps left to run.

    def start(
        self, calls: list[BoundCall], after: list[Step], result: list[Tensor], is_async: bool
    ) -> Work:
        if not (is_async and self._has_threads and calls) or self._thread_is_busy():
            return self.run(partial(_run_each, calls), after, result, is_async)
        entry.launch(tuple(calls))
        work = Work(calls, after, result)
        work.uses_network = self._spans_hosts
        return self._tracked(work, after) if after else work

    def run(
        self, job: Callable[[], None], after: list[Step], result: list[Tensor], is_async: bool
    ) -> Work:
        if is_async and self._has_threads:
            self._last_in_thread = InThread(self._thread.submit(job))
            return self._tracked(Work([self._last_in_thread], after, result), after)
        if self._last_in_thread:
            self._last_in_thread.wait_at_most(None)
        job()
        work = Work((), after, result)
        if after:
            work.wait()
        return work

    def steps_that_finish_all(self) -> list[Step]:
        return [each.complete for each in list(self._unfinished)]

    def _thread_is_busy(self) -> bool:
        return self._last_in_thread is not None and not self._last_in_thread.poll()

    def _tracked(self, work: Work, after: list[Step]) -> Work:
        """As in Gloo, the result comes even if the program never waits."""
        for earlier in list(takewhile(Work.has_failed, list(self._unfinished))):
            self._unfinished.pop(earlier, None)
        self._unfinished[work] = None
        after.append(partial(self._unfinished.pop, work, None))
        work.complete_in_background()
        return work


def _run_each(calls: list[BoundCall]) -> None:
    for call in calls:
        call.run()
