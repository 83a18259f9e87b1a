"""The back end. It translates each of torch's calls into the communicator's."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from mpi4py import MPI

from hccl_mpi.api import collectives
from hccl_mpi.api.collectives import Form
from hccl_mpi.api.comm import Comm
from hccl_mpi.errors import BadValue
from hccl_mpi.native import BoundCall, entry
from hccl_mpi.torch.call_queue import CallQueue
from hccl_mpi.torch.messages import Mailbox
from hccl_mpi.torch.reductions import AVG, SparseSum, translate
from hccl_mpi.torch.tensors import (
    Step,
    Tensor,
    apart,
    buffer_of,
    check_list,
    is_block,
    joined,
    readable,
    received_blocks,
    sent_blocks,
    split_rows,
    writable,
)
from hccl_mpi.torch.timeouts import limit_for
from hccl_mpi.torch.uncompiled import never_compiled
from hccl_mpi.torch.work import Work

Tensors = list[Tensor]
Lists = list[Tensors]

DISPATCHER_CALLS_PYTHON = torch.__version__ >= "2.14"  # It compares as a version.
_UNSET = timedelta(0)  # torch's options have less if they have no timeout.


class _BeforePythonBackends:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = lambda: rank, lambda: size


_Base: Any = (
    torch._C._distributed_c10d.Backend if DISPATCHER_CALLS_PYTHON else _BeforePythonBackends
)


def _only(listed: Sequence[Any]) -> Any:
    if len(listed) != 1:
        raise BadValue(f"the call has {len(listed)} tensors or lists for this rank, expected one")
    return listed[0]


@never_compiled
class Backend(_Base):  # type: ignore[misc]
    """The methods' names and parameters are torch's."""

    # The base class's properties would call themselves without end.
    supports_coalescing = supports_splitting = supports_shrinking = False
    supports_reconfigure = supports_time_estimate = supports_window = False
    options = None

    def __init__(self, comm: Comm) -> None:
        super().__init__(comm.rank, comm.size)
        self.comm, self._session = comm, comm._session
        self._rank, self._size = comm.rank, comm.size
        self._queue, self._mailbox = CallQueue(comm), Mailbox(comm)
        self._new_timeout = 0.0  # In place of the communicator's.

    # ---- Running calls ----

    def _bind(self, opts: Any, form: Form, *arguments: Any) -> BoundCall:
        call = self._session.bind(form(*arguments), form.__name__, self.comm)
        if (own := opts.timeout) > _UNSET or self._new_timeout:
            call.set_timeout(own.total_seconds() if own > _UNSET else self._new_timeout)
        return call

    def _bind_reduction(
        self, opts: Any, form: Form, dtype: Any, buffers: tuple[Any, ...], *root: int
    ) -> BoundCall:
        kind = opts.reduceOp.op
        call = self._bind(opts, form, *buffers, op := translate(kind, dtype), *root)
        if op is MPI.SUM and kind == AVG:
            call.make_average()
        return call

    def _start(self, calls: list[BoundCall], after: list[Step], result: Tensors, opts: Any) -> Work:
        return self._queue.start(calls, after, result, opts.asyncOp)

    # ---- Reductions ----

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        if _only(tensors).is_sparse:
            return self.allreduce_sparse(tensors, opts)
        return self.allreduce_coalesced(tensors, opts)

    def allreduce_sparse(self, tensors: Tensors, opts: Any) -> Work:
        lasting = SimpleNamespace(timeout=opts.timeout)  # C++ may only have lent its options.

        def run(form: Form, *arguments: Any) -> None:
            self._bind(lasting, form, *arguments).run()

        job = partial(SparseSum(_only(tensors), opts.reduceOp.op).run, run, self._size)
        return self._queue.run(job, [], tensors, opts.asyncOp)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for tensor in tensors:
            buffers = MPI.IN_PLACE, buffer_of(writable(tensor, after, is_read=True))
            calls.append(self._bind_reduction(opts, collectives.Allreduce, tensor.dtype, buffers))
        return self._start(calls, after, tensors, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        root, tensor = opts.rootRank, _only(tensors)
        buffers: tuple[Any, Any]
        if self._rank == root:
            buffers = MPI.IN_PLACE, buffer_of(writable(tensor, after, is_read=True))
        else:
            buffers = buffer_of(readable(tensor)), None
        call = self._bind_reduction(opts, collectives.Reduce, tensor.dtype, buffers, root)
        return self._start([call], after, tensors, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Lists, opts: Any) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for output, blocks in zip(outputs, inputs, strict=True):
            check_list(blocks, self._size)
            counts = [each.numel() for each in blocks]
            buffers = buffer_of(joined(blocks)), buffer_of(writable(output, after)), counts
            form = collectives.Reduce_scatter
            calls.append(self._bind_reduction(opts, form, output.dtype, buffers))
        return self._start(calls, after, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for output, input in zip(outputs, inputs, strict=True):
            source, target = readable(input), writable(output, after)
            buffers = buffer_of(apart(source, [target])), buffer_of(target)
            form = collectives.Reduce_scatter_block
            calls.append(self._bind_reduction(opts, form, output.dtype, buffers))
        return self._start(calls, after, outputs, opts)

    # ---- Moving data ----

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        root = opts.rootRank
        data = readable(_only(tensors)) if self._rank == root else writable(_only(tensors), after)
        call = self._bind(opts, collectives.Bcast, buffer_of(data), root)
        return self._start([call], after, tensors, opts)

    def allgather(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        call = self._bind_allgather(_only(outputs), _only(inputs), after, opts)
        return self._start([call], after, outputs[0], opts)

    def allgather_coalesced(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        """`outputs` has a list for each rank."""
        after: list[Step] = []
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        calls = [self._bind_allgather(blocks, own, after, opts) for blocks, own in pairs]
        return self._start(calls, after, [each for listed in outputs for each in listed], opts)

    def _bind_allgather(
        self, outputs: Sequence[Tensor], own: Tensor, after: list[Step], opts: Any
    ) -> BoundCall:
        blocks, targets = received_blocks(outputs, after, self._size)
        source = buffer_of(apart(readable(own), targets))
        return self._bind(opts, collectives.Allgatherv, source, blocks)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for output, input in zip(outputs, inputs, strict=True):
            source, target = readable(input), writable(output, after)
            fits = source.dtype == target.dtype and source.nbytes * self._size == target.nbytes
            is_in_place = fits and is_block(source, target, self._rank)
            own = MPI.IN_PLACE if is_in_place else buffer_of(apart(source, [target]))
            calls.append(self._bind(opts, collectives.Allgather, own, buffer_of(target)))
        return self._start(calls, after, outputs, opts)

    def gather(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        is_root = self._rank == opts.rootRank
        result = _only(outputs) if is_root else []
        blocks, targets = received_blocks(result, after, self._size) if is_root else (None, ())
        source = buffer_of(apart(readable(_only(inputs)), targets))
        call = self._bind(opts, collectives.Gatherv, source, blocks, opts.rootRank)
        return self._start([call], after, result, opts)

    def scatter(self, outputs: Tensors, inputs: Lists, opts: Any) -> Work:
        after: list[Step] = []
        target, is_root = writable(_only(outputs), after), self._rank == opts.rootRank
        blocks = sent_blocks(_only(inputs), [target], self._size) if is_root else None
        call = self._bind(opts, collectives.Scatterv, blocks, buffer_of(target), opts.rootRank)
        return self._start([call], after, outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        received, targets = received_blocks(outputs, after, self._size)
        sent = sent_blocks(inputs, targets, self._size)
        call = self._bind(opts, collectives.Alltoallv, sent, received)
        return self._start([call], after, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any,
    ) -> Work:
        """Always a V call: one rank may give splits where another gives none."""
        after: list[Step] = []
        target = writable(output, after)
        sent = split_rows(apart(readable(input), [target]), input_split_sizes, self._size)
        received = split_rows(target, output_split_sizes, self._size)
        call = self._bind(opts, collectives.Alltoallv, sent, received)
        return self._start([call], after, [output], opts)

    def barrier(self, opts: Any) -> Work:
        """As in Gloo, the collectives before it are complete when it is."""
        after = self._queue.steps_that_finish_all()
        return self._start([self._bind(opts, collectives.Barrier)], after, [], opts)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """Every rank that came names all that did not."""
        timeout = opts.timeout or timedelta.resolution  # Here 0 does not mean none.
        self.barrier(SimpleNamespace(timeout=timeout, asyncOp=False))

    # ---- Messages ----

    def send(self, tensors: Tensors, destination: int, tag: int) -> Work:
        return Work([self._mailbox.send(readable(_only(tensors)), destination, tag)], [], tensors)

    def recv(self, tensors: Tensors, source: int | None, tag: int) -> Work:
        after: list[Step] = []
        target = writable(_only(tensors), after, is_read=True)  # A short message fills the front.
        return Work([self._mailbox.receive(target, source, tag)], after, tensors)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    # ---- The back end itself ----

    def set_timeout(self, timeout: timedelta) -> None:
        self._new_timeout = self._mailbox.timeout = limit_for(timeout)

    def shutdown(self) -> None:
        if not self.comm:
            return
        for step in self._queue.steps_that_finish_all():
            step()
        if self.comm.status == "ready":
            mark = entry.bind_event(self._session)
            entry.launch((mark,))
            Work([mark], [], []).complete()
        self._mailbox.close()
        self.comm.free()

    def abort(self) -> None:
        self.comm.abort()

    def name(self) -> str:
        return "hccl_mpi"

    getBackendName = name
