"""The process group. It translates each of torch's calls into the communicator's."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch.distributed.distributed_c10d import AllgatherOptions

from hccl_mpi.api import collectives
from hccl_mpi.api.collectives import Form
from hccl_mpi.api.comm import Comm
from hccl_mpi.api.methods import bind
from hccl_mpi.errors import BadValue
from hccl_mpi.native import BoundCall, entry
from hccl_mpi.torch.entry_points import never_compiled, short_form
from hccl_mpi.torch.messages import Message
from hccl_mpi.torch.reductions import sum_sparse, translate
from hccl_mpi.torch.tensors import (
    Step,
    Tensor,
    TensorBuffer,
    apart,
    as_blocks,
    is_block,
    readable,
    split_rows,
    writable,
    writable_list,
)
from hccl_mpi.torch.work import Work

Tensors = list[Tensor]
Lists = list[Tensors]

# For callers that leave the options out.
_ALLREDUCE, _REDUCE_SCATTER = dist.AllreduceOptions(), dist.ReduceScatterOptions()
_ASYNC = dist.BarrierOptions()  # Where only `asyncOp` is read.


def _only(listed: Sequence[Any]) -> Any:
    if len(listed) != 1:
        raise BadValue(f"the call has {len(listed)} tensors or lists for this rank, expected one")
    return listed[0]


@never_compiled
class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """The methods' names and parameters are torch's. `comm` has the statistics."""

    supports_coalescing = supports_splitting = False

    def __init__(self, store: Any, comm: Comm) -> None:
        super().__init__(comm.rank, comm.size)
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, None)
        self.comm, self._store, self._session = comm, store, comm._session
        self._rank, self._size = comm.rank, comm.size
        self._has_threads = not comm._why_nonblocking_goes_to_mpi()
        self._spans_hosts = self._session.context.topology.host_count > 1
        self._name = self._description = ""
        self._unfinished: dict[Work, None] = {}  # They have steps left that no one may wait for.
        self._messages: list[Message] = []  # Their tensors must live, even if their Work does not.
        self._next_sweep_at = 0

    # ---- Running calls ----

    def _bind(self, form: Form, *arguments: Any) -> BoundCall:
        return bind(self.comm, self._session, form, form(*arguments))

    def _run(self, calls: list[BoundCall], after: list[Step], result: Tensors, opts: Any) -> Work:
        if opts.asyncOp and self._has_threads and calls:
            entry.launch(tuple(calls))
            work = Work(calls, after, result)
            work.uses_network = self._spans_hosts
            if after:
                self._track(work, after)
            return work
        return self._run_to_end(calls, after, result)

    def _run_to_end(self, calls: list[BoundCall], after: list[Step], result: Tensors) -> Work:
        for call in calls:
            call.run()
        work = Work((), after, result)
        if after:
            work.wait()
        return work

    def _track(self, work: Work, after: list[Step]) -> None:
        for earlier in list(takewhile(Work.is_completed, list(self._unfinished))):
            self._unfinished.pop(earlier, None)  # A failed one has not taken itself out.
        self._unfinished[work] = None
        after.append(partial(self._unfinished.pop, work, None))

    # ---- Reductions ----

    @short_form(dist.AllreduceOptions, (1,), "op", "timeout")
    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        _only(tensors)
        return self.allreduce_coalesced(tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = _ALLREDUCE) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for tensor in tensors:
            if tensor.is_sparse and tensor.is_cpu:
                sum_sparse(self.comm, tensor, opts.reduceOp)
                continue
            data = writable(tensor, after, is_read=True)
            op = translate(opts.reduceOp, data, self._size, after)
            calls.append(self._bind(collectives.Allreduce, MPI.IN_PLACE, TensorBuffer(data), op))
        return self._run(calls, after, tensors, opts)

    @short_form(dist.ReduceOptions, (1,), "root", "op", "timeout")
    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        root, tensor = opts.rootRank, _only(tensors)
        if self._rank == root:
            data = writable(tensor, after, is_read=True)
            op = translate(opts.reduceOp, data, self._size, after)
            call = self._bind(collectives.Reduce, MPI.IN_PLACE, TensorBuffer(data), op, root)
        else:
            op = translate(opts.reduceOp, tensor, self._size, [])
            call = self._bind(collectives.Reduce, TensorBuffer(readable(tensor)), None, op, root)
        return self._run([call], after, tensors, opts)

    @short_form(dist.ReduceScatterOptions, (1, 2), "op", "timeout")
    def reduce_scatter(self, outputs: Tensors, inputs: Lists, opts: Any) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for output, blocks in zip(outputs, inputs, strict=True):
            blocks = [readable(each).detach() for each in blocks]
            joined, target = torch.cat([each.view(-1) for each in blocks]), writable(output, after)
            op = translate(opts.reduceOp, target, self._size, after)
            counts = [each.numel() for each in blocks]
            buffers = TensorBuffer(joined), TensorBuffer(target)
            calls.append(self._bind(collectives.Reduce_scatter, *buffers, counts, op))
        return self._run(calls, after, outputs, opts)

    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: Any = _REDUCE_SCATTER
    ) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = _REDUCE_SCATTER
    ) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for output, input in zip(outputs, inputs, strict=True):
            source, target = readable(input), writable(output, after)
            op = translate(opts.reduceOp, target, self._size, after)
            buffers = TensorBuffer(apart(source, [target])), TensorBuffer(target)
            calls.append(self._bind(collectives.Reduce_scatter_block, *buffers, op))
        return self._run(calls, after, outputs, opts)

    # ---- Moving data ----

    @short_form(dist.BroadcastOptions, (1,), "root", "timeout")
    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        root = opts.rootRank
        data = readable(_only(tensors)) if self._rank == root else writable(_only(tensors), after)
        call = self._bind(collectives.Bcast, TensorBuffer(data), root)
        return self._run([call], after, tensors, opts)

    @short_form(AllgatherOptions, (2, 1), "timeout")
    def allgather(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        call = self._bind_allgather(_only(outputs), _only(inputs), after)
        return self._run([call], after, outputs[0], opts)

    def allgather_coalesced(self, outputs: Lists, inputs: Tensors, opts: Any = _ASYNC) -> Work:
        """`outputs` has a list for each rank."""
        after: list[Step] = []
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        calls = [self._bind_allgather(blocks, own, after) for blocks, own in pairs]
        return self._run(calls, after, [each for listed in outputs for each in listed], opts)

    def _bind_allgather(
        self, blocks: Sequence[Tensor], own: Tensor, after: list[Step]
    ) -> BoundCall:
        targets = writable_list(blocks, after)
        source = TensorBuffer(apart(readable(own), targets))
        return self._bind(collectives.Allgatherv, source, as_blocks(targets, self._size))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = _ASYNC) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = _ASYNC
    ) -> Work:
        calls: list[BoundCall] = []
        after: list[Step] = []
        for output, input in zip(outputs, inputs, strict=True):
            source, target = readable(input), writable(output, after)
            fits = source.dtype == target.dtype and source.nbytes * self._size == target.nbytes
            is_in_place = fits and is_block(source, target, self._rank)
            own = MPI.IN_PLACE if is_in_place else TensorBuffer(apart(source, [target]))
            calls.append(self._bind(collectives.Allgather, own, TensorBuffer(target)))
        return self._run(calls, after, outputs, opts)

    @short_form(dist.GatherOptions, (2, 1), "root", "timeout")
    def gather(self, outputs: Lists, inputs: Tensors, opts: Any) -> Work:
        after: list[Step] = []
        result = _only(outputs) if self._rank == opts.rootRank else []
        targets = writable_list(result, after)
        source = TensorBuffer(apart(readable(_only(inputs)), targets))
        blocks = as_blocks(targets, self._size) if self._rank == opts.rootRank else None
        call = self._bind(collectives.Gatherv, source, blocks, opts.rootRank)
        return self._run([call], after, result, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        after: list[Step] = []
        targets = [writable(output, after)] if self._rank == opts.rootRank else []
        source = TensorBuffer(apart(readable(input), targets))
        whole = TensorBuffer(targets[0]) if targets else None
        call = self._bind(collectives.Gather, source, whole, opts.rootRank)
        return self._run([call], after, [output], opts)

    @short_form(dist.ScatterOptions, (1, 2), "root", "timeout")
    def scatter(self, outputs: Tensors, inputs: Lists, opts: Any) -> Work:
        after: list[Step] = []
        target, blocks = writable(_only(outputs), after), None
        if self._rank == opts.rootRank:
            sources = [apart(readable(each), [target]) for each in _only(inputs)]
            blocks = as_blocks(sources, self._size)
        call = self._bind(collectives.Scatterv, blocks, TensorBuffer(target), opts.rootRank)
        return self._run([call], after, outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = _ASYNC) -> Work:
        after: list[Step] = []
        targets = writable_list(outputs, after)
        sources = [apart(readable(each), targets) for each in inputs]
        buffers = as_blocks(sources, self._size), as_blocks(targets, self._size)
        return self._run([self._bind(collectives.Alltoallv, *buffers)], after, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = _ASYNC,
    ) -> Work:
        """Always a V call: one rank may give splits where another gives none."""
        after: list[Step] = []
        target = writable(output, after)
        sent = split_rows(apart(readable(input), [target]), input_split_sizes, self._size)
        received = split_rows(target, output_split_sizes, self._size)
        return self._run([self._bind(collectives.Alltoallv, sent, received)], after, [output], opts)

    @short_form(dist.BarrierOptions, (), "timeout")
    def barrier(self, opts: Any) -> Work:
        """As in Gloo, the collectives before it are complete when it is. With a timeout of its own
        it blocks."""
        after: list[Step] = [each.complete for each in list(self._unfinished)]
        call = self._bind(collectives.Barrier)
        if (timeout := opts.timeout.total_seconds()) <= 0:
            return self._run([call], after, [], opts)
        self._session.monitor.stall_detector.timeout_of_call = timeout
        try:
            return self._run_to_end([call], after, [])
        finally:
            self._session.monitor.stall_detector.timeout_of_call = 0

    # ---- Messages ----

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        message = Message(self.comm, readable(_only(tensors)), dstRank, tag, sends=True)
        return self._posted(message, [], tensors)

    def recv(self, tensors: Tensors, srcRank: int | None, tag: int) -> Work:
        after: list[Step] = []
        target = writable(_only(tensors), after, is_read=True)  # A short message fills the front.
        message = Message(self.comm, target, srcRank, tag, sends=False)
        return self._posted(message, after, tensors)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def _posted(self, message: Message, after: list[Step], tensors: Tensors) -> Work:
        self._messages.append(message)
        if len(self._messages) >= self._next_sweep_at:
            self._messages = [each for each in self._messages if each.is_in_flight]
            self._next_sweep_at = 2 * len(self._messages)
        return Work([message], after, tensors)

    # ---- The group itself ----

    def shutdown(self) -> None:
        if self.comm.status == "ready":
            mark = entry.bind_event(self._session)
            entry.launch((mark,))
            Work([mark], [], []).complete()
        for work in list(self._unfinished):
            work.complete()
        # MPI may still use their tensors.
        entry.keep_forever([each for each in self._messages if each.is_in_flight] or None)
        self.comm.free()

    def abort(self) -> None:
        self.comm.abort()

    def _get_backend(self, device: Any) -> "ProcessGroup":
        if device.type != "cpu":
            raise RuntimeError(f"hccl_mpi is no back end for {device}")
        return self

    def get_group_store(self) -> Any:
        return self._store

    def getBackendName(self) -> str:
        return "hccl_mpi"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    # Their names before torch 2.13, and in C++.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
    gather_into_tensor = gather_single
    recvAnysource = recv_anysource
