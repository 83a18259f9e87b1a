"""Users' own operators: collectives whose result the user defines, and what they keep."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from hccl_mpi.api import collectives
from hccl_mpi.api.comm import Comm
from hccl_mpi.api.streams import Stream
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.executors.custom import Function, Sources, channel_peers, checked_name, executor_of
from hccl_mpi.executors.registry import Executor
from hccl_mpi.native import BoundCall, entry
from hccl_mpi.observe.signatures import operator_names
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.runtime import planner
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import Batch, Collective

Size = int | Callable[[int], int]


class Channel:
    """To the rank `peer`. Its transfers meet only those of the same operator's channel there."""

    def __init__(self, session: Session, peer: int) -> None:
        self._session, self.peer = session, peer

    def send(self, buffer: Any) -> None:
        """Returns once the peer has received it."""
        self.exchange(buffer, None)

    def receive(self, buffer: Any) -> None:
        """Fills the buffer with what the peer sends."""
        self.exchange(None, buffer)

    def exchange(self, sendbuf: Any, recvbuf: Any) -> None:
        """Both at once. Either may be None."""
        ends = ([] if each is None else [(each, self.peer)] for each in (sendbuf, recvbuf))
        entry.bind_batch(self._session, Batch.BATCH_SEND_RECV, *ends).run()


class Resources:
    """From `Operator.resources`."""

    workspace: NDArray[np.uint8]
    """Registered memory that starts as zeros and keeps its contents. View it as any dtype."""
    channels: dict[int, Channel]
    """By peer."""

    def __init__(self, comm: Comm, workspace_bytes: int, peers: Iterable[int]) -> None:
        self.workspace = comm.empty(workspace_bytes, np.uint8)
        self.workspace[:] = 0
        queue = comm._session.make_queue()
        self.channels = {peer: Channel(queue, peer) for peer in peers}


class Operator:
    """What `operator` makes of a function. The buffers and `op` are as in Allreduce."""

    def __init__(self, executor: Executor, workspace: Size, channels: Sources | None) -> None:
        self._executor, self._workspace, self._channels = executor, workspace, channels
        self._number = zlib.crc32(executor.name.encode()) >> 1 or 1
        if taken := operator_names.get(self._number):
            raise InputError(f"the name {executor.name!r} clashes with the operator {taken!r}")
        planner.load_selector()  # No other process could plan it.
        operator_names[self._number], planner.operators[self._number] = executor.name, executor

    def __call__(
        self, comm: Comm | Stream, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM
    ) -> None:
        """Collective. Runs it on a communicator, or queues it on a stream."""
        call = self._bind(comm, sendbuf, recvbuf, op)
        comm._add(call) if isinstance(comm, Stream) else call.run()

    def start(self, comm: Comm, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> MPI.Request:
        """The nonblocking form."""
        if isinstance(comm, Comm) and (reason := comm._why_nonblocking_goes_to_mpi()):
            message = f"{self._executor.name}: an operator cannot run what goes to MPI ({reason})"
            raise BadValue(message, Result.NOT_SUPPORT)
        request: MPI.Request = entry.launch((self._bind(comm, sendbuf, recvbuf, op),), True)
        return request

    def resources(self, comm: Comm) -> Resources:
        """Its workspace and channels on that communicator. Only the first call is collective."""
        if not isinstance(comm, Comm):
            raise BadType(f"comm is of type {type(comm).__name__}, expected an hccl_mpi.Comm")
        kept, size = comm._operator_resources, comm.Get_size()
        if self not in kept:
            nbytes = self._workspace(size) if callable(self._workspace) else self._workspace
            try:
                peers = (
                    channel_peers(self._channels, size)[comm.Get_rank()] if self._channels else ()
                )
            except InputError as problem:
                raise BadValue(f"{self._executor.name}: {problem}") from None
            kept[self] = Resources(comm, nbytes, sorted(peers))
        resources: Resources = kept[self]
        return resources

    def _bind(self, comm: Comm | Stream, sendbuf: Any, recvbuf: Any, op: MPI.Op) -> BoundCall:
        name = self._executor.name
        if not isinstance(comm, Comm | Stream):
            raise BadType(
                f"{name}: comm is of type {type(comm).__name__}, expected an hccl_mpi.Comm"
            )
        call = collectives.Allreduce(sendbuf, recvbuf, op)
        return comm._session.bind(call, name, operator=self._number)


def operator(
    sources: Sources,
    *,
    name: str | None = None,
    parts: int | Callable[[int], int] = 1,
    when: Callable[[int], bool] | None = None,
    workspace: Size = 0,
    channels: Sources | None = None,
) -> Callable[[Function], Operator]:
    """Makes a new collective of a function that writes one rank's `Schedule`.

    `sources(rank, size)` lists the ranks whose inputs are reduced into that rank's output; one
    alone is copied. The schedules are verified against it. `workspace` is the bytes that it keeps
    between calls, or a function of the number of ranks that gives them. `channels(rank, size)`
    names the only peers that it talks to. The rest is as in `algorithm`.
    """

    def decorate(function: Function) -> Operator:
        word = checked_name(function, name)
        executor = executor_of(Collective.ALLREDUCE, word, function, parts, when, sources, channels)
        return Operator(executor, workspace, channels)

    return decorate
