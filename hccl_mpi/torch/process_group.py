"""The process group. It gives plain calls straight to the back end, and others to torch's
dispatcher, which is where tracing, tensor subclasses and the other devices' back ends get them."""

from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch._C import _dispatch_tls_local_include_set
from torch._C._autograd import _profiler_enabled
from torch._C._distributed_c10d import AllgatherOptions, _allow_inflight_collective_as_graph_input

from hccl_mpi.errors import BadValue
from hccl_mpi.torch import older_torch
from hccl_mpi.torch.backend import DISPATCHER_CALLS_PYTHON, Backend
from hccl_mpi.torch.tensors import Tensor
from hccl_mpi.torch.uncompiled import never_compiled
from hccl_mpi.torch.work import works_made

_Keys = torch._C.DispatchKeySet
_USUAL_KEYS = _Keys(torch._C.DispatchKey.BackendSelect) | _Keys(
    torch._C.DispatchKey.ADInplaceOrView
)
_KEYS_OF_MODES = ~_USUAL_KEYS.raw_repr()
_PLAIN_CLASSES = torch.Tensor, torch.nn.Parameter


def _routed(name: str, label: str, options: type | None, tensors: int, older: str = "") -> Any:
    """The method for one of the back end's. `label` is the profiler's name for it, and `tensors`
    counts its leading parameters that have tensors. `older` is its name before torch 2.13."""
    implementation = getattr(Backend, name)
    parameters = implementation.__code__.co_argcount - 1
    in_torch = name if hasattr(dist.ProcessGroup, name) else older

    def method(self: "ProcessGroup", *args: Any, **keywords: Any) -> Any:
        if len(keywords) == 1 and "opts" in keywords:
            args += (keywords.pop("opts"),)
        if (
            len(args) == parameters
            and not keywords
            and (options is None or type(args[-1]) is options)
            and self._are_plain(args[:tensors])
            and not self._is_observed()
            and (tensors or self._is_ours(args))
        ):
            return implementation(self._backend, *args)
        return self._dispatch(in_torch, label if self._is_ours(args) else "", args, keywords)

    return method


@never_compiled
class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """The methods' names and parameters are torch's. `comm` has the statistics."""

    def __init__(self, store: Any, backend: Backend, devices: Sequence[str], others: Any) -> None:
        """`others` is None, or a group with the back ends of the remaining devices."""
        self.comm = comm = backend.comm
        super().__init__(comm.rank, comm.size)
        self._backend, self._devices, self._has_cpu = backend, tuple(devices), "cpu" in devices
        self._other_devices = [each.type for each in others._device_types] if others else []
        self._others, self._has_hooks_of_calls = others, False
        # torch's own methods would come back to ours, so a plain group reaches the dispatcher.
        self._plain = dist.ProcessGroup(store, comm.rank, comm.size)
        groups, kinds = (self, self._plain), self.BackendType
        ours = backend if DISPATCHER_CALLS_PYTHON else older_torch.serve(groups, backend, devices)
        for group in groups:
            for device in map(torch.device, devices):
                group._register_backend(device, kinds.CUSTOM, ours)
            for device in map(torch.device, self._other_devices):
                theirs = others._get_backend(device)
                kind = dist.Backend.backend_type_map.get(theirs.name(), kinds.CUSTOM)
                # A group keeps one back end of each kind.
                group._register_backend(device, kinds.MPI if kind == kinds.CUSTOM else kind, theirs)

    # ---- Collectives and messages ----

    allreduce = _routed("allreduce", "all_reduce", dist.AllreduceOptions, 1)
    allreduce_coalesced = _routed(
        "allreduce_coalesced", "all_reduce", dist.AllreduceCoalescedOptions, 1
    )
    reduce = _routed("reduce", "reduce", dist.ReduceOptions, 1)
    reduce_scatter = _routed("reduce_scatter", "reduce_scatter", dist.ReduceScatterOptions, 2)
    reduce_scatter_single = _reduce_scatter_base = _routed(
        "reduce_scatter_single",
        "reduce_scatter",
        dist.ReduceScatterOptions,
        2,
        "_reduce_scatter_base",
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _routed(
        "reduce_scatter_single_coalesced",
        "reduce_scatter",
        dist.ReduceScatterOptions,
        2,
        "reduce_scatter_tensor_coalesced",
    )
    broadcast = _routed("broadcast", "broadcast", dist.BroadcastOptions, 1)
    allgather = _routed("allgather", "all_gather", AllgatherOptions, 2)
    allgather_coalesced = _routed("allgather_coalesced", "all_gather", AllgatherOptions, 2)
    all_gather_single = _allgather_base = _routed(
        "all_gather_single", "all_gather", AllgatherOptions, 2, "_allgather_base"
    )
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _routed(
        "all_gather_single_coalesced",
        "all_gather",
        AllgatherOptions,
        2,
        "allgather_into_tensor_coalesced",
    )
    gather = _routed("gather", "gather", dist.GatherOptions, 2)
    scatter = _routed("scatter", "scatter", dist.ScatterOptions, 2)
    alltoall = _routed("alltoall", "all_to_all", dist.AllToAllOptions, 2)
    all_to_all_single = alltoall_base = _routed(
        "all_to_all_single", "all_to_all", dist.AllToAllOptions, 2, "alltoall_base"
    )
    barrier = _routed("barrier", "barrier", dist.BarrierOptions, 0)
    send = _routed("send", "send", None, 1)
    recv = _routed("recv", "recv", None, 1)
    recv_anysource = recvAnysource = _routed("recv_anysource", "recvAnySource", None, 1)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Any:
        """The dispatcher gives a back end in Python only the form with a list."""
        if self.comm.rank != opts.rootRank:
            return self.gather([], [input], opts)
        if output.numel() != self.comm.size * input.numel():
            expected = f"{self.comm.size} times the input's {input.numel()}"
            raise BadValue(f"the output has {output.numel()} elements, expected {expected}")
        return self.gather([list(output.tensor_split(self.comm.size))], [input], opts)

    gather_into_tensor = gather_single

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        if self._has_cpu:
            self._backend.monitored_barrier(SimpleNamespace(timeout=timeout))
        else:
            self._plain.monitored_barrier(timeout, wait_all_ranks)

    # ---- Which way a call takes ----

    def _are_plain(self, given: Any) -> bool:
        for each in given:
            if type(each) in _PLAIN_CLASSES:
                if not (self._has_cpu if each.is_cpu else each.device.type in self._devices):
                    return False
            elif type(each) is not list or not self._are_plain(each):
                return False
        return True

    def _is_observed(self) -> bool:
        return bool(
            _dispatch_tls_local_include_set().raw_repr() & _KEYS_OF_MODES
            or _profiler_enabled()
            or _allow_inflight_collective_as_graph_input()
            or self._has_hooks_of_calls
        )

    def _is_ours(self, given: Any) -> bool:
        if isinstance(given, list | tuple):
            return all(map(self._is_ours, given))
        device = getattr(given, "device", None)  # Of a tensor, or of a barrier's options.
        return device is None or device.type not in self._other_devices

    def _dispatch(self, name: str, label: str, args: Any, keywords: dict[str, Any]) -> Any:
        is_profiled = label and _profiler_enabled()
        event = torch.profiler.record_function(f"hccl_mpi:{label}") if is_profiled else None
        with event or nullcontext(), works_made() as works:
            returned = getattr(self._plain, name)(*args, **keywords)
            if event and works and not works[-1].is_completed():
                works[-1].end_with(event)
        if len(works) != 1:
            return returned
        # What the dispatcher wraps around our work lacks `is_completed` and more.
        if _allow_inflight_collective_as_graph_input():
            works[0].registered_as = returned
        return works[0]

    def register_pre_hook(self, *args: Any) -> None:
        self._has_hooks_of_calls = True
        self._plain.register_pre_hook(*args)

    def register_post_hook(self, *args: Any) -> None:
        self._has_hooks_of_calls = True
        self._plain.register_post_hook(*args)

    def unregister_pre_hook(self, number: int) -> None:
        self._plain.unregister_pre_hook(number)

    def unregister_post_hook(self, number: int) -> None:
        self._plain.unregister_post_hook(number)

    # ---- The group itself ----

    def set_timeout(self, timeout: timedelta) -> None:
        self._backend.set_timeout(timeout)
        if self._others:
            self._others.set_timeout(timeout)

    def shutdown(self) -> None:
        self._backend.shutdown()
        if self._others:
            self._others.shutdown()
        older_torch.stop_serving(self, self._plain)

    def abort(self) -> None:
        self._backend.abort()
        if self._others:
            self._others.abort()

    def _get_backend(self, device: Any) -> Any:
        return self._backend if device.type in self._devices else self._plain._get_backend(device)

    def split_group(self, *_: Any, **__: Any) -> NoReturn:
        """torch's own would crash, since a group that is written in Python has no store."""
        raise NotImplementedError("hccl_mpi cannot split or merge groups. Use dist.new_group")

    merge_remote_group = split_group

    def get_group_store(self) -> Any:
        return self._plain.get_group_store()

    def getBackendName(self) -> str:
        return "hccl_mpi"
