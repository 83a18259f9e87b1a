"""torch.distributed with CUDA tensors. On the stand-in, torch_on_stand_in.py provides those."""

import gpu_arrays
import pytest
import torch
import torch.distributed as dist
import torch_on_stand_in
from torch.distributed import ReduceOp

import hccl_mpi.torch  # noqa: F401

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::FutureWarning")]
needs_a_gpu = pytest.mark.skipif(gpu_arrays.IS_STAND_IN, reason="torch's own kernels need a GPU")


@pytest.fixture(scope="module", autouse=True)
def world():
    kernels = gpu_arrays.IS_STAND_IN and torch_on_stand_in.install()
    dist.init_process_group("hccl_mpi")
    yield kernels
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def stream(world):
    with torch.cuda.stream(torch.cuda.Stream()):
        yield


def values(seed, rows, dtype):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(0, 4, (rows, 3), generator=generator).to(dtype)


def every_call(place, dtype, rows, async_op):
    """`place` puts a tensor on a device."""
    rank, size, works = dist.get_rank(), dist.get_world_size(), []
    last = size - 1

    def one(seed=0, blocks=1):
        return place(values(100 * seed + rank, blocks * rows, dtype))

    def listed(seed):
        return [one(seed + each) for each in range(size)]

    def run(function, result, *arguments):
        works.append(function(result, *arguments, async_op=async_op))
        return result if isinstance(result, list) else [result]

    found = [
        *run(dist.broadcast, one(1), last),
        *run(dist.all_gather, listed(2), one(3)),
        *run(dist.all_gather_into_tensor, one(4, size), one(5)),
        *run(dist.scatter, one(6), listed(7) if rank == last else None, last),
        *run(dist.all_to_all, listed(8), listed(20)),
        *run(dist.all_to_all_single, one(9, size), one(10, size)),
    ]
    gathered = listed(11)
    run(dist.gather, one(12), gathered if rank == last else None, last)
    for op in (ReduceOp.SUM, ReduceOp.AVG, ReduceOp.MAX) if dtype.itemsize > 1 else ():
        found += run(dist.all_reduce, one(13), op)
        found += run(dist.reduce, one(14), last, op)
        found += run(dist.reduce_scatter, one(15), listed(16), op)
        found += run(dist.reduce_scatter_tensor, one(17), one(18, size), op)
    for tag in 3, 2**31 - 1:
        works.append(dist.isend(one(19), (rank + 1) % size, tag=tag))
        found.append(one())
        works.append(dist.irecv(found[-1], (rank - 1) % size, tag=tag))
    for work in filter(None, works):
        work.wait()
    with torch.cuda.stream(torch.cuda.Stream()):  # The results are ready for any stream.
        return [each.cpu().float() for each in found], gathered


PLACES = {
    "dense": lambda tensor: tensor.to("cuda:0"),
    "transposed": lambda tensor: tensor.T.contiguous().to("cuda:0").T,
    "rank 0 on the CPU": lambda tensor: tensor.to("cuda:0" if dist.get_rank() else "cpu"),
}


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize(
    ("place", "dtype", "rows"),
    [
        ("dense", torch.float32, 20_000),
        ("dense", torch.bfloat16, 2),
        ("dense", torch.float8_e4m3fn, 2),
        ("transposed", torch.float32, 4),
        ("rank 0 on the CPU", torch.int64, 4),
    ],
)
def test_every_call_gives_what_it_does_on_the_cpu(place, dtype, rows, async_op):
    found, gathered = every_call(PLACES[place], dtype, rows, async_op)
    found += [each.cpu().float() for each in gathered]
    expected, gathered = every_call(torch.clone, dtype, rows, async_op)
    expected += [each.float() for each in gathered]
    assert torch.equal(torch.cat(found), torch.cat(expected))


def test_a_result_that_is_copied_back_is_ready_for_any_stream():
    tensor, reader = PLACES["transposed"](torch.ones(4, 3)), torch.cuda.Stream()
    dist.all_reduce(tensor)
    with torch.cuda.stream(reader):
        assert (tensor.cpu() == dist.get_world_size()).all()


@needs_a_gpu
@pytest.mark.parametrize("wrapper", ["DDP", "FSDP"])
def test_training_on_one_gpu_gives_the_losses_of_the_cpu(wrapper):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def losses(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(9, 24), torch.nn.Linear(24, 5)).to(device)
        if wrapper == "DDP":
            model = torch.nn.parallel.DistributedDataParallel(model)
        else:
            fully_shard(model, mesh=init_device_mesh(device, (dist.get_world_size(),)))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(dist.get_rank())
        for _ in range(5):
            loss = model(torch.randn(8, 9).to(device)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    torch.cuda.set_device(0)
    assert [*losses("cuda")] == pytest.approx([*losses("cpu")], rel=1e-3)
