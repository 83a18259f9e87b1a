"""torch's ways to train in parallel give Gloo's results."""

import shutil
import tempfile
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint as recomputed
from torch.utils.data import DataLoader

import hccl_mpi.torch

pytestmark = pytest.mark.mpi


def perceptron(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(10, 24), nn.ReLU(), nn.Linear(24, 5))


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def ddp(group, **options):
    model = DistributedDataParallel(perceptron(dist.get_rank()), process_group=group, **options)
    return model, sgd(model)


def ddp_with_small_buckets(group):
    return ddp(group, bucket_cap_mb=1e-4, gradient_as_bucket_view=True, find_unused_parameters=True)


def ddp_with_a_static_graph(group):
    return ddp(group, static_graph=True)


def ddp_with_a_hook(group):
    model, optimizer = ddp(group)
    model.register_comm_hook(group, fp16_compress_hook)
    return model, optimizer


class FirstLayerRecomputed(nn.Sequential):
    def forward(self, batch):
        return self[2](recomputed(self[0], batch.requires_grad_(), use_reentrant=True))


def ddp_whose_last_bucket_is_in_an_inner_pass(group):
    layers = FirstLayerRecomputed(*perceptron())
    model = DistributedDataParallel(layers, process_group=group, bucket_cap_mb=1e-4)
    return model, sgd(model)


def compiled_ddp(group):
    model, optimizer = ddp(group)
    return torch.compile(model, backend="eager"), optimizer


def zero(group):
    model, _ = ddp(group)
    return model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, group, lr=0.01)


def fsdp(group):
    model = FullyShardedDataParallel(perceptron(), group, device_id=torch.device("cpu"))
    return model, sgd(model)


def fsdp2(group):
    model, mesh = perceptron(), DeviceMesh.from_group(group, "cpu")
    for part in model[0], model:
        fully_shard(part, mesh=mesh)
    return model, sgd(model)


def tensor_parallel(group):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(perceptron(), DeviceMesh.from_group(group, "cpu"), plan)
    return model, sgd(model)


def losses(model, optimizer, seed):
    generator, found = torch.Generator().manual_seed(seed), []
    for _ in range(5):
        loss = (model(torch.randn(8, 10, generator=generator)) - 1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


DDPS = ddp, ddp_with_small_buckets, ddp_with_a_static_graph, ddp_with_a_hook, compiled_ddp
DDPS += (ddp_whose_last_bucket_is_in_an_inner_pass,)


@pytest.mark.parametrize("make", [*DDPS, zero, fsdp, fsdp2, tensor_parallel])
def test_training_gives_gloos_losses(make, ours, gloo, rank):
    seed, before = 0 if make is tensor_parallel else rank, ours.comm.stats().calls
    found, expected = (losses(*make(group), seed) for group in (ours, gloo))
    assert found == pytest.approx(expected, rel=1e-3 if make is ddp_with_a_hook else 1e-5)
    assert ours.comm.stats().calls >= before + 5


def test_sparse_gradients(ours, gloo, rank):
    def gradient(group):
        torch.manual_seed(0)
        model = DistributedDataParallel(nn.Embedding(9, 2, sparse=True), process_group=group)
        model(torch.tensor([rank, 8])).square().sum().backward()
        return model.module.weight.grad.to_dense()

    torch.testing.assert_close(gradient(ours), gradient(gloo))


def test_a_mesh_of_two_dimensions(size):
    mesh = init_device_mesh("cpu", (2, size // 2) if size % 2 == 0 else (1, size))
    whole = torch.arange(35.0).view(7, 5)
    tensor = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    assert torch.equal(tensor.redistribute(mesh, [Shard(1), Replicate()]).full_tensor(), whole)
    assert torch.equal((tensor @ tensor.T).full_tensor(), whole @ whole.T)


def test_a_checkpoint_loads_on_gloo(ours, gloo, rank):
    def whole(model):
        return [DTensor.full_tensor(each).tolist() for each in model.state_dict().values()]

    dist.broadcast_object_list(folder := [None if rank else tempfile.mkdtemp()])
    trained, optimizer = fsdp2(ours)
    losses(trained, optimizer, rank)
    checkpoint.async_save(trained.state_dict(), checkpoint_id=folder[0]).result()
    for group in gloo, ours:
        loaded, _ = fsdp2(group)
        checkpoint.load(loaded.state_dict(), checkpoint_id=folder[0], process_group=group)
        assert whole(loaded) == whole(trained)
    if rank == 0:
        shutil.rmtree(folder[0])


@pytest.mark.filterwarnings("ignore")
def test_a_loader_forks_its_workers_while_a_call_runs(size):
    work = dist.all_reduce(large := torch.ones(1 << 22), async_op=True)
    for batch in DataLoader(range(8), 2, num_workers=2, multiprocessing_context="fork"):
        dist.all_reduce(total := batch.clone())
        assert torch.equal(total, size * batch)
    assert work.wait() and (large == size).all()


def test_ddps_own_hook_needs_no_thread(monkeypatch):
    """It is recognised by the name of a function of torch's."""
    monkeypatch.setattr(hccl_mpi.torch.work, "_completers", None)
    model, _ = ddp(None)
    time.sleep(0.05 * dist.get_rank())
    model(torch.ones(1, 10)).sum().backward()
    assert (model.module[2].bias.grad == 1).all()
