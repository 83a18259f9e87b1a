"""Streams, events and graphs: calls that are queued and run in order, without their caller."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.collectives import COLLECTIVES, NEIGHBOR_COLLECTIVES, Form
from hccl_mpi.api.methods import bind
from hccl_mpi.errors import BadType, BadValue, HcclError
from hccl_mpi.native import BoundCall, entry
from hccl_mpi.result_codes import Result
from hccl_mpi.schedule.collectives import Batch


class Event:
    """The point that a stream had reached when the event was recorded."""

    def __init__(self, call: BoundCall | None) -> None:
        self._call = call

    def query(self) -> bool:
        """Whether all calls before it have ended. Raises their error."""
        if self._call and not self._call.poll():
            return False
        self.synchronize()
        return True

    def synchronize(self) -> None:
        """Waits for all calls before it, and raises their error."""
        if self._call:
            self._call.wait()
        entry.release_ended()


class Graph:
    """Captured calls, with their buffers and plans. Each launch reads the buffers anew."""

    def __init__(self, stream: "Stream") -> None:
        self._stream, self._session = stream, stream._session
        self._calls: tuple[BoundCall, ...] = ()
        self._complete = False

    def __len__(self) -> int:
        return len(self._calls)

    def launch(self) -> MPI.Request:
        """Queues all the calls on the stream that captured them. A graph runs once at a time."""
        if not self._ready():
            return MPI.Request()
        # The calls will run again, so events and requests follow a mark that ends only once.
        mark = entry.bind_event(self._session)
        request: MPI.Request = entry.launch((*self._calls, mark), True)
        self._stream._last, self._stream._raised_under = mark, None
        return request

    def replay(self) -> None:
        """Runs all the calls and waits for them."""
        if self._ready():
            entry.launch(self._calls)
            self._calls[-1].wait()

    def _ready(self) -> bool:
        if not self._complete:
            raise BadValue("the graph's capture has not ended, or ended with an error")
        if self._calls and not self._calls[-1].ended:
            raise BadValue("the graph is still running, expected Wait before the next launch")
        return bool(self._calls)


def _queued(form: Form) -> Callable[..., None]:
    @wraps(form)
    def method(self: "Stream", /, *args: Any, **kwargs: Any) -> None:
        self._add(bind(self._comm, self._session, form, form(*args, **kwargs)))

    return method


class Stream:
    """An ordered queue on one communicator. It has the collectives, which return at once."""

    def __init__(self, comm: BaseComm, independent: bool = False) -> None:
        self._comm = comm
        self._session = comm._session.make_queue() if independent else comm._session
        self._last: BoundCall | None = None
        self._raised_under: int | None = None  # The session's key when `_last` raised.
        self._graph: Graph | None = None
        if reason := comm._why_nonblocking_goes_to_mpi():
            raise BadValue(f"streams cannot run: {reason}", Result.NOT_SUPPORT)

    def record(self) -> Event:
        """An event for the point that the stream has reached."""
        self._refuse_in_capture("record")
        if self._raised_under not in (None, self._session.key):
            self._last = self._raised_under = None  # The caller has seen the error and resumed.
        return Event(self._last)

    def wait(self, event: Event) -> None:
        """Holds up this stream's later calls, but not the caller, until the event is reached."""
        self._refuse_in_capture("wait")
        if not isinstance(event, Event):
            raise BadType(f"event is {event!r:.80}, expected the result of record()")
        if event._call and (not event._call.ended or event._call.failed):
            self._add(entry.bind_event(self._session, event._call))

    def synchronize(self) -> None:
        """Waits for all calls so far, and raises their error."""
        self._refuse_in_capture("synchronize")
        try:
            self.record().synchronize()
        except HcclError:
            # After resume() the error is raised once; before it, every time.
            resumed = not self._session.suspended
            self._raised_under = self._session.key - resumed
            raise

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        """Inside the block, calls are recorded in the graph instead of being run."""
        self._refuse_in_capture("capture")
        graph = self._graph = Graph(self)
        try:
            yield graph
            graph._complete = True
        finally:
            self._graph = None

    def batch_send_recv(
        self, sends: Iterable[tuple[Any, int]] = (), receives: Iterable[tuple[Any, int]] = ()
    ) -> None:
        """Queues the transfers of `Comm.batch_send_recv`."""
        self._add(entry.bind_batch(self._session, Batch.BATCH_SEND_RECV, sends, receives))

    def _add(self, call: BoundCall) -> None:
        if self._graph is None:
            entry.launch((call,))
            self._last, self._raised_under = call, None
        else:
            call.forget_streams()
            self._graph._calls += (call,)

    def _refuse_in_capture(self, name: str) -> None:
        if self._graph is not None:
            raise BadValue(f"{name}() was called during a capture, which takes collectives only")

    if TYPE_CHECKING:

        def __getattr__(self, collective: str) -> Callable[..., None]: ...


for _form in *COLLECTIVES, *NEIGHBOR_COLLECTIVES:
    setattr(Stream, _form.__name__, _queued(_form))
