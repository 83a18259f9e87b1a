"""Tracing, modes and tensor subclasses must see our calls as they see Gloo's."""

import time
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._functional_collectives import allow_inflight_collective_as_graph_input_ctx
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::FutureWarning")]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names += [str(func)] * (func.namespace == "c10d")
        return func(*args, **kwargs or {})


def summed(group, tensor):
    total = tensor + 1
    dist.all_reduce(total, group=group)
    return total * 2


def outcome(function):
    """Where torch refuses something for Gloo, it must for us."""
    try:
        return function()
    except (RuntimeError, NotImplementedError) as error:
        return type(error)


@pytest.fixture
def same_as_gloo(ours, gloo):
    def compare(function):
        found, expected = (outcome(partial(function, group)) for group in (ours, gloo))
        assert found == expected
        return found

    return compare


def test_a_traced_graph_has_the_collective_and_runs_it(ours, size):
    """Gloo's graph does not wait for it, so it is no measure."""
    graph = make_fx(lambda tensor: summed(ours, tensor))(torch.zeros(2))
    assert graph(torch.ones(2)).tolist() == [4 * size] * 2


def test_the_jit_tracer_never_drops_it(same_as_gloo):
    same_as_gloo(
        lambda group: torch.jit.trace(lambda tensor: summed(group, tensor), torch.zeros(2))(
            torch.ones(2)
        ).tolist()
    )


def test_functorch(same_as_gloo):
    for transform in torch.func.functionalize, torch.func.vmap:
        same_as_gloo(lambda group, it=transform: it(partial(summed, group))(torch.ones(2)).tolist())


def test_meta_and_fake_tensors_make_no_call(ours, same_as_gloo):
    def fake(group):
        with FakeTensorMode():
            return summed(group, torch.ones(2, 3)).shape

    before = ours.comm.stats().calls
    assert same_as_gloo(fake) == (2, 3)
    assert same_as_gloo(lambda group: summed(group, torch.ones(3, device="meta")).shape) == (3,)
    assert ours.comm.stats().calls == before


def test_subclasses(same_as_gloo, size):
    class Marked(torch.Tensor):
        pass

    class Wrapper(torch.Tensor):
        @staticmethod
        def __new__(cls, inner):
            made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            made.inner = inner
            return made

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return func([args[0][0].inner], *args[1:], **kwargs or {})

    def of_wrapper(group):
        dist.all_reduce(wrapper := Wrapper(torch.ones(2)), group=group)
        return wrapper.inner.tolist()

    marked = torch.ones(2).as_subclass(Marked)
    assert same_as_gloo(lambda group: summed(group, marked).tolist()) == [4 * size] * 2
    assert same_as_gloo(of_wrapper) == [size] * 2


@pytest.mark.parametrize("waits_for", ["tensor", "work"])
def test_a_call_in_flight_is_registered_until_it_is_awaited(rank, size, waits_for):
    registered = torch._C._distributed_c10d._get_work_registry_size
    before, tensor = registered(), torch.ones(3)
    time.sleep(0.05 * rank)
    with allow_inflight_collective_as_graph_input_ctx():
        work = dist.all_reduce(tensor, async_op=True)
        assert registered() == before + 1
        work.wait() if waits_for == "work" else torch.ops._c10d_functional.wait_tensor(tensor)
        assert (tensor == size).all() and registered() == before


def test_every_call_reaches_a_mode_and_gives_its_result(same_as_gloo, rank, size):
    def calls(group):
        own, last = torch.full((2,), rank + 1.0), size - 1
        ones = [own.clone() for _ in range(8)]
        wholes = [torch.arange(2.0 * size) + rank for _ in range(4)]
        lists = [[own + each for each in range(size)] for _ in range(4)]
        with Recorder() as recorder:
            dist.all_reduce(ones[0], dist.ReduceOp.MAX, group)
            dist.all_reduce_coalesced(ones[1:3], group=group)
            dist.broadcast(ones[3], last, group)
            dist.reduce(ones[4], last, group=group)
            dist.scatter(ones[5], lists[0] if rank == last else None, last, group)
            dist.reduce_scatter(ones[6], lists[0], group=group)
            dist.reduce_scatter_tensor(ones[7], wholes[0], group=group)
            dist.all_gather_into_tensor(wholes[1], own, group)
            dist.all_to_all_single(wholes[2], wholes[0], group=group)
            dist.all_gather(lists[1], own, group)
            dist.gather(own, lists[2] if rank == last else None, last, group)
            dist.all_gather_coalesced([[each] for each in lists[3]], [own], group)
            sending = dist.isend(wholes[0], (rank + 1) % size, group, 5)
            assert dist.recv(wholes[3], None, group, 5) == (rank - 1) % size
            sending.wait()
            work = dist.barrier(group, async_op=True)
        while not work.is_completed():
            time.sleep(0.001)
        ones[4] *= rank == last
        tensors = [*ones, *wholes, *(each for listed in lists for each in listed)]
        return recorder.names, torch.cat(tensors).tolist()

    assert len(same_as_gloo(calls)[0]) == 15


def test_comm_debug_mode_counts(same_as_gloo):
    def counts(group):
        with CommDebugMode() as mode:
            summed(group, torch.ones(2))
        return mode.get_total_counts()

    assert same_as_gloo(counts) == 1


@pytest.mark.parametrize("async_op", [False, True])
def test_the_profiler_has_events(rank, size, async_op):
    tensor = torch.ones(2)
    time.sleep(0.02 * rank)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        if work := dist.all_reduce(tensor, async_op=async_op):
            work.get_future().wait()
        dist.barrier()
    names = [each.name for each in profile.events()]
    assert {"c10d::allreduce_", "hccl_mpi:all_reduce", "hccl_mpi:barrier"} <= {*names}
    assert (tensor == size).all()


@pytest.mark.parametrize(
    ("backends", "calls_here"),
    [("cpu:hccl_mpi,cuda:gloo", 2), ("cuda:hccl_mpi,cpu:gloo", 0), ("cpu:gloo,cuda:hccl_mpi", 0)],
)
def test_each_device_has_its_back_end(size, backends, calls_here):
    groups_before = len(dist.distributed_c10d._world.pg_map)
    group = dist.new_group(backend=backends)
    assert summed(group, torch.zeros(2)).tolist() == [2 * size] * 2
    dist.barrier(group)
    assert group.comm.stats().calls == calls_here
    names = [f"{each}:{group._get_backend(torch.device(each)).name()}" for each in ("cpu", "cuda")]
    assert sorted(names) == sorted(backends.split(","))
    dist.destroy_process_group(group)
    assert len(dist.distributed_c10d._world.pg_map) == groups_before


def test_a_group_of_gloo_is_as_it_would_be_without_us(monkeypatch):
    monkeypatch.delitem(dist.Backend._plugins, "FAKE", raising=False)  # torch's own does that harm.
    assert dist.new_group(backend="cpu:gloo").name() == "gloo"
