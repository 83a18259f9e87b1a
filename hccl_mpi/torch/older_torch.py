"""What torch before 2.14 lacks: its dispatcher cannot call a back end that is written in Python,
and two of its functions know only its own back ends."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup

from hccl_mpi.torch.backend import Backend
from hccl_mpi.torch.uncompiled import never_compiled

_METHODS = {
    "allreduce_": "allreduce",
    "allreduce_coalesced_": "allreduce_coalesced",
    "reduce_": "reduce",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced",
    "broadcast_": "broadcast",
    "allgather_": "allgather",
    "allgather_coalesced_": "allgather_coalesced",
    "_allgather_base_": "all_gather_single",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced",
    "gather_": "gather",
    "scatter_": "scatter",
    "alltoall_": "alltoall",
    "alltoall_base_": "all_to_all_single",
    "barrier": "barrier",
    "send": "send",
    "recv_": "recv",
    "recv_any_source_": "recv_anysource",
}
_PLAIN_PARAMETERS = "output_split_sizes", "input_split_sizes", "dst", "src", "tag"
_BELOW_OUR_KERNELS = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

_served: dict[int, tuple[Backend, Sequence[str]]] = {}  # By the group's number.


def serve(groups: Sequence[Any], backend: Backend, devices: Sequence[str]) -> Any:
    """Gives a back end to register with the groups, which only keeps their name."""
    _install()
    _served.update({each._id(): (backend, devices) for each in groups})
    options = FakeProcessGroup.Options()
    options.error_on_collective = True
    return FakeProcessGroup._create_internal(backend.rank(), backend.size(), options)


def stop_serving(*groups: Any) -> None:
    for each in groups:
        _served.pop(each._id(), None)


@cache
def _install() -> Any:
    """The kernels stand just above those of the devices. They last as long as the result."""
    library = torch.library.Library("c10d", "IMPL")
    for name, method in _METHODS.items():
        kernel = _Kernel(getattr(torch.ops.c10d, name).default, method)
        library.impl(name, kernel.run, "BackendSelect", with_keyset=True)
    c10d = dist.distributed_c10d
    dist.monitored_barrier = c10d.monitored_barrier = _with_monitored_barrier(
        dist.monitored_barrier
    )
    c10d._set_pg_timeout = _with_set_timeout(c10d._set_pg_timeout)
    return library


@never_compiled
class _Kernel:
    def __init__(self, op: Any, method: str) -> None:
        self._op, self._method = op, method
        self._defaults = {each.name: each.default_value for each in op._schema.arguments}
        self._group_at = list(self._defaults).index("process_group")
        self._gives_tensors = len(op._schema.returns) == 2

    def run(self, keys: Any, *args: Any) -> Any:
        group = dist.ProcessGroup.unbox(args[self._group_at])
        backend, devices = _served.get(group._id(), (None, ()))
        if not backend or _device_of(args[: self._group_at]) not in devices:
            return self._op.redispatch(keys & _BELOW_OUR_KERNELS, *args)
        given = self._defaults | dict(zip(self._defaults, args, strict=False))
        arguments = [*args[: self._group_at]] if self._method != "barrier" else []
        arguments += [given[name] for name in _PLAIN_PARAMETERS if name in given]
        if "tag" not in given:
            arguments.append(_options_in(given))
        work = _held_by_cpp(partial(getattr(backend, self._method), *arguments)).boxed()
        return (args[0], work) if self._gives_tensors else work


def _device_of(given: Any) -> str | None:
    if isinstance(given, torch.Tensor):
        return str(given.device.type)
    return next(filter(None, map(_device_of, given)), None)


def _options_in(given: dict[str, Any]) -> SimpleNamespace:
    kind = dist.ReduceOp.RedOpType(given["reduce_op"].op()) if "reduce_op" in given else None
    return SimpleNamespace(
        reduceOp=SimpleNamespace(op=kind),
        rootRank=given.get("root_rank"),
        asyncOp=given["async_op"],
        timeout=timedelta(milliseconds=given.get("timeout", -1)),
    )


class _WorkGiver(dist.ProcessGroup):  # type: ignore[misc]
    make: Callable[[], Any]

    def barrier(self, _opts: Any) -> Any:
        return self.make()


def _held_by_cpp(make: Callable[[], Any]) -> Any:
    """C++ keeps a work's Python half alive only if a group's method has returned it."""
    giver = _WorkGiver(0, 1)
    giver.make = make
    return dist.ProcessGroup.barrier(giver, dist.BarrierOptions())


def _is_served(group: Any) -> bool:
    return isinstance(group, dist.ProcessGroup) and group._id() in _served


def _with_monitored_barrier(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> None:
        if not _is_served(group := group or dist.group.WORLD):
            return original(group, timeout, wait_all_ranks)
        limit = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
        group.monitored_barrier(dist.default_pg_timeout if limit is None else limit, wait_all_ranks)

    return monitored_barrier


def _with_set_timeout(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def set_timeout(timeout: timedelta, group: Any = None) -> None:
        group = group or dist.group.WORLD
        group.set_timeout(timeout) if _is_served(group) else original(timeout, group)

    return set_timeout
