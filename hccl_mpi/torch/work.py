"""What torch gets back for a call."""

import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from types import FrameType
from typing import Any, Protocol
from weakref import WeakSet

import torch
import torch.distributed as dist

from hccl_mpi.errors import CollectiveTimeout
from hccl_mpi.native import lib
from hccl_mpi.torch.tensors import Step, Tensor
from hccl_mpi.torch.uncompiled import never_compiled

_THREADS_NAME = "hccl-torch"
# A future's callback may wait for another future, so one thread would not do. They start on demand.
_completers = ThreadPoolExecutor(64, _THREADS_NAME)


class Pending(Protocol):
    """A bound call, or a message."""

    def poll(self) -> bool: ...
    def wait(self) -> None: ...
    def wait_at_most(self, seconds: float, /) -> bool: ...
    def sleep_a_while(self) -> bool:
        """Takes no core. Returns whether it has ended."""


class _Collector(threading.local):
    works: list["Work"] | None = None

    def __init__(self) -> None:
        self.left_to_pass: WeakSet[Work] = WeakSet()  # The backward pass completes them as it ends.


_collector = _Collector()


@contextmanager
def works_made() -> Iterator[list["Work"]]:
    """By this thread, meanwhile."""
    outer, _collector.works = _collector.works, []
    try:
        yield _collector.works
    finally:
        _collector.works = outer


def _program_has_ended() -> bool:
    """Python then waits for our threads, which must not keep a failed rank from exiting."""
    return getattr(threading, "_SHUTTING_DOWN", False) and all(
        each.daemon or each is threading.main_thread() or each.name.startswith(_THREADS_NAME)
        for each in threading.enumerate()
    )


def _is_ddps_own_hook(caller: FrameType | None) -> bool:
    """That is C++ inside a node of the backward pass, and needs its futures only after the pass.
    The pass can then complete them as it ends, which spares it the turns of another thread.

    A pass inside another, as of a reentrant checkpoint, does not count: it should not wait."""
    if not (caller and _runs_pass(caller) and torch._C._current_autograd_node() is not None):
        return False
    while caller := caller.f_back:
        if _runs_pass(caller):
            return False
    return True


def _runs_pass(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_engine_run_backward"


@never_compiled
class Work(dist.Work):  # type: ignore[misc]
    """`after` has what is left to do once the calls have ended."""

    uses_network = False
    registered_as: Any = None  # With torch, for `wait_tensor`.
    _is_completed_in_background = _was_awaited = False

    def __init__(self, calls: Sequence[Pending], after: list[Step], result: list[Tensor]) -> None:
        super().__init__()
        self.calls, self._after, self._result = calls, after, result
        self._lock = threading.Lock()
        self._error: Exception | None = None
        self._future: Any = None
        self._unset: Any = None  # The future that `_future` follows, until it has its value.
        if _collector.works is not None:
            _collector.works.append(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and not all(call.wait_at_most(timeout.total_seconds()) for call in self.calls):
            raise CollectiveTimeout(f"the call timed out after {timeout.total_seconds():g} s")
        self.complete()
        self._was_awaited = True
        if registered := self.registered_as:
            self.registered_as = None
            registered.synchronize()  # That takes it out of torch's register.
        if self._error:
            raise self._error
        return True

    def synchronize(self) -> None:
        """A call that has ended has its result in the GPU's memory, ready for any stream."""
        self.wait()

    block_current_stream = synchronize

    def complete(self) -> None:
        """Keeps any error for `wait`."""
        try:
            for call in self.calls:
                call.wait()
            if self._after:
                with self._lock, torch.inference_mode():
                    while self._after:
                        self._after[0]()
                        del self._after[0]
        except Exception as error:
            self._error = self._error or error
        with self._lock:
            unset, self._unset = self._unset, None
        if unset:
            unset.set_result(None)

    def is_completed(self) -> bool:
        if has_ended := all(call.poll() for call in self.calls):
            self.complete()
        return has_ended

    def has_failed(self) -> bool:
        return self._error is not None

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self.is_completed()
        return self._error

    def result(self) -> list[Tensor]:
        if self._error:
            raise self._error
        return self._result

    def get_future(self) -> Any:
        if self._future is not None:
            return self._future
        # Only an error that a callback raises is one for C++ too, and so for DDP.
        gpus = {each.device for each in self._result if not each.is_cpu}
        unset = torch.futures.Future(devices=[*gpus])
        self._future, self._unset = unset.then(lambda _: self.result()), unset
        if not self._was_awaited and _is_ddps_own_hook(sys._getframe().f_back):
            torch.autograd.Variable._execution_engine.queue_callback(self.complete)
            _collector.left_to_pass.add(self)
            if not self.uses_network:
                lib.hccl_postpone_aicpu()
            return self._future
        # If an inner pass has the last bucket, DDP waits for all of them as that one ends.
        for each in *_collector.left_to_pass, self:
            each._see_to_future()
        return self._future

    def end_with(self, event: Any) -> None:
        """Of the profiler. Whoever has awaited the future must find that the event has ended."""
        self._future = event._call_end_callbacks_on_future(self.get_future())

    def _see_to_future(self) -> None:
        if self._unset and not self.is_completed():
            self.complete_in_background()

    def complete_in_background(self) -> None:
        if not self._is_completed_in_background:
            self._is_completed_in_background = True
            try:
                _completers.submit(self._sleep_and_complete)
            except RuntimeError:  # Pools close when the main thread ends, but others may go on.
                threading.Thread(target=self._sleep_and_complete, name=_THREADS_NAME).start()

    def _sleep_and_complete(self) -> None:
        for call in self.calls:
            while not call.sleep_a_while():
                if _program_has_ended():
                    return
        self.complete()

    def _source_rank(self) -> int:
        self.wait()
        return int(self.calls[0].peer)  # type: ignore[attr-defined]

    source_rank = _source_rank
