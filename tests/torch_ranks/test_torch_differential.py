"""Random programs of asynchronous calls on temporaries and views. Gloo gives the answers, from
blocking calls on dense tensors. `ci/sanitize address` runs this too."""

import random
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.utils.flop_counter import FlopCounterMode

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::FutureWarning")]

CALLS_IN_A_PROGRAM = 12
NAMES = ["all_reduce", "sparse", "broadcast", "reduce", "gather", "scatter", "all_to_all"]
NAMES += ["all_gather", "all_gather_into_tensor", "reduce_scatter", "reduce_scatter_tensor"]
NAMES += ["all_to_all_single"]
VIEWS = [
    torch.clone,
    lambda tensor: tensor.T.contiguous().T,
    lambda tensor: torch.stack([tensor, tensor], -1)[..., 1],
    lambda tensor: torch.cat([tensor, tensor])[len(tensor) :],
]


def random_call(shared, rank, size):
    """Gives a function that makes the call, and returns its work and the tensors that it writes."""
    dtype = shared.choice([torch.float32, torch.float64, torch.int32, torch.uint8])
    rows, root, seed = shared.choice([1, 5, 700, 30000]), shared.randrange(size), shared.random()
    op = shared.choice([ReduceOp.SUM, ReduceOp.MAX, ReduceOp.MIN])
    name = shared.choice(NAMES)

    def call(group, view, async_op):
        generator = torch.Generator().manual_seed(hash((seed, rank)) % 2**32)

        def one(blocks=1):
            return view(torch.randint(9, (blocks * rows, 2), generator=generator).to(dtype))

        def listed():
            return [one() for _ in range(size)]

        def at_root():
            return listed() if rank == root else None

        options = {"group": group, "async_op": async_op}
        match name:
            case "all_reduce":
                return dist.all_reduce(result := one(), op, **options), [result]
            case "sparse":
                result = one()[:5].float().to_sparse(1)
                return dist.all_reduce(result, **options), [result]
            case "broadcast":
                return dist.broadcast(result := one(), root, **options), [result]
            case "reduce":
                return dist.reduce(result := one(), root, op, **options), [result] * (rank == root)
            case "all_gather":
                return dist.all_gather(results := listed(), one(), **options), results
            case "all_gather_into_tensor":
                return dist.all_gather_into_tensor(result := one(size), one(), **options), [result]
            case "gather":
                return dist.gather(one(), results := at_root(), root, **options), results or []
            case "scatter":
                return dist.scatter(result := one(), at_root(), root, **options), [result]
            case "reduce_scatter":
                return dist.reduce_scatter(result := one(), listed(), op, **options), [result]
            case "reduce_scatter_tensor":
                result = one()
                return dist.reduce_scatter_tensor(result, one(size), op, **options), [result]
            case "all_to_all_single":
                return dist.all_to_all_single(result := one(size), one(size), **options), [result]
            case "all_to_all" if async_op:
                return dist.all_to_all(results := listed(), listed(), **options), results
        result = torch.cat(listed())  # Gloo has only the other form.
        return dist.all_to_all_single(result, torch.cat(listed()), **options), result.chunk(size)

    return name, call


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(ours, gloo, rank, size, seed):
    shared, own = random.Random(seed), random.Random(f"{seed} {rank}")
    calls = [random_call(shared, rank, size) for _ in range(CALLS_IN_A_PROGRAM)]
    expected = [call(gloo, torch.clone, False)[1] for _, call in calls]
    kept, bystanders = {}, []
    for number, (_, call) in enumerate(calls):
        # Under a mode, the call goes through torch's dispatcher.
        with FlopCounterMode(display=False) if own.random() < 0.3 else nullcontext():
            work, results = call(ours, lambda tensor: own.choice(VIEWS)(tensor), True)
        if own.random() < 0.8:
            kept[number] = work if own.random() < 0.7 else None, results
        del work, results
        bystanders += [torch.full((count,), -1.0) for count in (2, 10, 1400, 60000)]
    for work, _ in own.sample([*kept.values()], len(kept)):
        if work:
            own.choice([work.wait, lambda work=work: work.get_future().wait()])()
    dist.barrier()
    for number, (_, results) in kept.items():
        for found, wanted in zip(results, expected[number], strict=True):
            assert torch.equal(found.to_dense(), wanted.to_dense()), (number, calls[number][0])
    assert all((each == -1).all() for each in bystanders)
