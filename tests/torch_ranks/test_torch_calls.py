import time
import weakref
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from mpi4py import MPI
from torch.distributed import ReduceOp

import hccl_mpi

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::FutureWarning")]

NUMBERS = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int8, torch.uint8]
NUMBERS += [torch.int16, torch.int32, torch.int64]
MOVABLE = [*NUMBERS, torch.bool, torch.complex64, torch.uint16, torch.float8_e4m3fn]
LAYOUTS = {
    "dense": lambda tensor: tensor.clone(),
    "transposed": lambda tensor: tensor.T.contiguous().T,
    "with gaps": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
}


def values(seed, rows=4, dtype=torch.float32):
    """Small whole numbers, so that no sum rounds."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(0, 4, (rows, 3), generator=generator).to(dtype)


def assert_same(found, expected):
    if isinstance(expected, list):
        found, expected = torch.cat(found), torch.cat(expected)
    assert found.dtype == expected.dtype and found.tolist() == expected.tolist()


@pytest.fixture(params=[False, True], ids=["blocking", "async"])
def run(request):
    def call(function, *arguments, **options):
        work = function(*arguments, **options, async_op=request.param)
        if request.param:
            work.wait()

    return call


@pytest.fixture(params=LAYOUTS)
def laid(request, rank):
    """Rank 0 differs from the others."""
    return LAYOUTS[request.param if rank else "dense"]


@pytest.mark.parametrize("dtype", [*NUMBERS, torch.bool, torch.complex64])
def test_reductions(run, laid, rank, size, dtype):
    stack = torch.stack([values(each, dtype=dtype) for each in range(size)])
    answers = {ReduceOp.SUM: stack.sum(0)}
    if not dtype.is_complex:
        answers |= {ReduceOp.MIN: stack.amin(0), ReduceOp.MAX: stack.amax(0)}
        answers[ReduceOp.PRODUCT] = stack.double().prod(0).long()
    if dtype.is_floating_point:
        answers[ReduceOp.AVG] = stack.sum(0) / size
    elif not dtype.is_complex:
        for name in "AND", "OR", "XOR":
            answers[op := getattr(ReduceOp, f"B{name}")] = stack[0]
            for each in stack[1:]:
                answers[op] = getattr(torch, f"bitwise_{name.lower()}")(answers[op], each)
    for op, answer in answers.items():
        run(dist.all_reduce, found := laid(stack[rank]), op)
        assert_same(found, answer.to(dtype))
        if not dtype.is_complex:
            run(dist.reduce, found := laid(stack[rank]), size - 1, op)
            assert_same(found, answer.to(dtype) if rank == size - 1 else stack[rank])


@pytest.mark.parametrize("op", [ReduceOp.SUM, ReduceOp.AVG])
def test_reduce_scatters(run, laid, rank, size, op):
    total = sum(values(each, 2 * size) for each in range(size))
    total /= size if op == ReduceOp.AVG else 1
    own, expected = values(rank, 2 * size), total.chunk(size)[rank]
    run(dist.reduce_scatter_tensor, found := laid(torch.zeros(2, 3)), laid(own), op)
    assert_same(found, expected)
    run(dist.reduce_scatter, found := laid(torch.zeros(2, 3)), [*map(laid, own.chunk(size))], op)
    assert_same(found, expected)
    run(dist.reduce_scatter_tensor, found := own.chunk(size)[rank], own, op)
    assert_same(found, expected)


@pytest.mark.parametrize("dtype", MOVABLE)
def test_moving_data(run, laid, rank, size, dtype):
    blocks, root = [values(each, dtype=dtype) for each in range(size)], size // 2

    def room(rows=4):
        return laid(torch.zeros(rows, 3, dtype=dtype))

    run(dist.broadcast, found := laid(blocks[rank]), root)
    assert_same(found, blocks[root])
    run(dist.all_gather, found := [room() for _ in blocks], laid(blocks[rank]))
    assert_same(found, blocks)
    run(dist.all_gather_into_tensor, found := room(4 * size), laid(blocks[rank]))
    assert_same([found], blocks)
    run(dist.scatter, found := room(), [*map(laid, blocks)] if rank == root else None, root)
    assert_same(found, blocks[rank])
    found = [room() for _ in blocks] if rank == root else None
    run(dist.gather, laid(blocks[rank]), found, root)
    assert_same(found or blocks, blocks)
    sent = [values(rank * size + peer, (rank + peer) % 3, dtype) for peer in range(size)]
    expected = [values(peer * size + rank, (rank + peer) % 3, dtype) for peer in range(size)]
    rows = [len(each) for each in sent]
    run(dist.all_to_all, found := [*map(room, rows)], [*map(laid, sent)])
    assert_same(found, expected)
    run(dist.all_to_all_single, found := room(sum(rows)), laid(torch.cat(sent)), rows, rows)
    assert_same([found], expected)


def test_tensors_that_share_memory(run, rank, size, gloo):
    def results(group):
        whole, listed = values(rank, 2 * size), [values(rank + each) for each in range(size)]
        run(dist.all_gather_into_tensor, whole, whole.chunk(size)[rank], group=group)
        run(dist.all_gather, listed, listed[rank], group=group)
        run(dist.all_gather, repeated := [torch.zeros(4, 3)] * size, values(rank), group=group)
        return [whole, *listed, *repeated]

    assert_same(results(None), results(gloo))


def test_an_expanded_tensor_such_as_the_gradient_of_a_sum(run, rank, size):
    tensor = values(rank, rows=1).expand(5, 3)
    run(dist.all_reduce, tensor)
    assert_same(tensor, sum(values(each, rows=1) for each in range(size)).expand(5, 3))


def test_parameters_scalars_and_empty_tensors(run, rank, size):
    parameter, scalar = torch.nn.Parameter(torch.ones(3, 2).T), torch.tensor(1)
    for tensor in parameter, scalar, torch.empty(0, 2):
        run(dist.all_reduce, tensor)
        assert (tensor == size).all()
    run(dist.all_gather, found := [torch.tensor(0) for _ in range(size)], torch.tensor(rank))
    assert found == list(range(size))
    run(dist.all_gather, [torch.empty(0) for _ in range(size)], torch.empty(0))
    scalar.untyped_storage().resize_(0)  # As FSDP does.


def test_coalesced_forms(run, rank, size, gloo):
    def results(group):
        sums = [values(rank), values(rank, 1).T]
        run(dist.all_reduce_coalesced, sums, group=group)
        lists = [[torch.zeros(4, 3), torch.zeros(1, 3)] for _ in range(size)]
        run(dist.all_gather_coalesced, lists, [values(rank), values(rank, 1)], group=group)
        wholes = [torch.zeros(4 * size, 3) for _ in range(2)]
        with dist._coalescing_manager(group):
            for seed, whole in enumerate(wholes):
                dist.all_gather_into_tensor(whole, values(rank + seed), group=group)
        return [sums[0], sums[1].T, *(each for listed in lists for each in listed), *wholes]

    assert_same(results(None), results(gloo))


def test_functional_forms(ours, rank, size, gloo):
    def results(group):
        own = values(rank, 2 * size)
        total = functional.all_reduce(own, "sum", group)
        dist.all_reduce(total, group=group)
        found = [
            total,
            functional.broadcast(own, size - 1, group),
            functional.all_gather_tensor(own, 0, group),
            functional.reduce_scatter_tensor(own, "max", 0, group),
            functional.all_to_all_single(own, None, None, group),
            *functional.all_reduce_coalesced([own, 2 * own], "sum", group),
        ]
        return [each + 0 for each in found]

    assert_same(results(ours), results(gloo))


def test_objects(rank, size):
    everyone = [{"rank": each, "text": "x" * 999 * each} for each in range(size)]
    dist.all_gather_object(found := [None] * size, everyone[rank])
    assert found == everyone
    dist.gather_object(everyone[rank], found := [None] * size if rank == 0 else None)
    assert found == (everyone if rank == 0 else None)
    dist.scatter_object_list(found := [None], everyone if rank == 0 else None)
    assert found == [everyone[rank]]
    dist.broadcast_object_list(found := [everyone[rank]], size - 1)
    assert found == everyone[-1:]
    if rank == 0:
        dist.send_object_list(everyone, 1)
    elif rank == 1:
        assert dist.recv_object_list(found := [None] * size, 0) == 0 and found == everyone


def test_sparse_sums(run, rank, size):
    dense = [values(each, 9) * (torch.arange(9) % (each + 2) == 0)[:, None] for each in range(size)]
    run(dist.all_reduce, found := dense[rank].to_sparse(1))
    assert_same(found.to_dense(), sum(dense))


def test_an_async_sparse_sum_keeps_its_place_and_blocks_nothing(rank, size):
    sparse, dense, token = torch.eye(3).to_sparse(), torch.ones(2), torch.zeros(1)
    if rank == 1:
        dist.recv(token, 0)
    works = [dist.all_reduce(each, async_op=True) for each in (sparse, dense)]
    if rank == 0:
        dist.send(token, 1)
    dist.all_reduce(last := torch.ones(1))
    assert all(work.wait() for work in works)
    assert_same([sparse.to_dense()[0], dense, last], [torch.tensor([1.0, 0, 0, 1, 1, 1]) * size])


def test_an_async_barrier_with_a_timeout_blocks_nothing(ours, rank):
    options, token = dist.BarrierOptions(), torch.zeros(1)
    options.timeout = timedelta(seconds=30)
    if rank == 1:
        dist.recv(token, 0)
    work = ours.barrier(options)
    if rank == 0:
        dist.send(token, 1)
    assert work.wait()


@pytest.mark.parametrize("count", [1, 5, 3_000_001])
def test_an_average_is_divided_without_a_wait(rank, size, count):
    tensor = torch.arange(count, dtype=torch.float64) + 2 * rank
    work = dist.all_reduce(tensor, ReduceOp.AVG, async_op=True)
    dist.all_reduce(torch.ones(1))
    assert torch.equal(tensor, torch.arange(count, dtype=torch.float64) + (size - 1))
    work.wait()


def test_an_average_of_integers_is_rounded_toward_zero(rank, size):
    dist.all_reduce(tensor := torch.tensor([-1, 1]) * (2 + (rank == 0)), ReduceOp.AVG)
    assert tensor.tolist() == [-2, 2]


def test_an_average_against_a_sum_is_a_mismatch(rank):
    with pytest.raises(hccl_mpi.MismatchError, match=r"op: .*AVG on rank 0"):
        dist.all_reduce(torch.ones(2), ReduceOp.SUM if rank else ReduceOp.AVG, dist.new_group())


@pytest.mark.parametrize("first", [0, 2**31 - 2], ids=["small tags", "beyond MPI's"])
def test_messages_meet_by_tag(laid, rank, size, first):
    after, before = (rank + 1) % size, (rank - 1) % size
    found = [laid(torch.zeros(30000, 3)) for _ in range(2)]
    sent = [laid(values(rank + each, 30000)) for each in (0, 1)]
    batch = [dist.P2POp(dist.isend, sent[each], after, tag=first + each) for each in (0, 1)]
    batch += [dist.P2POp(dist.irecv, found[each], before, tag=first + each) for each in (1, 0)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert_same(found, [values(before + tag, 30000) for tag in (0, 1)])
    dist.barrier()
    if rank:
        dist.send(torch.tensor([rank]), 0, tag=first + 1)
    for _ in range(0 if rank else size - 1):
        assert dist.recv(sender := torch.tensor([0]), tag=first + 1) == sender.item()


def test_messages_with_a_large_tag_keep_their_order(rank):
    tag, found = 2**31 - 1, [torch.zeros(50000 if each % 2 else 1) for each in range(100)]
    receives = [dist.irecv(each, 0, tag=tag) for each in found[:2] if rank == 1]
    for number, each in enumerate(found if rank == 0 else ()):
        dist.send(each + number, 1, tag=tag)
        if number == 1:
            dist.barrier()
    if rank:
        dist.barrier()
    if rank == 1:
        receives += [dist.irecv(each, 0, tag=tag) for each in found[2:]]
        assert all(each.wait() for each in reversed(receives))
        assert all((each == number).all() for number, each in enumerate(found))


@pytest.mark.parametrize("tag", [0, 2**31 - 1])
def test_a_short_message_fills_the_front_and_a_long_one_is_named(laid, rank, tag):
    if rank == 0:
        dist.send(torch.zeros(1, 3), 1, tag=tag)
        dist.send(torch.zeros(4), 1, tag=tag)
    elif rank == 1:
        dist.recv(found := laid(torch.ones(2, 3)), 0, tag=tag)
        assert found.tolist() == [[0, 0, 0], [1, 1, 1]]
        with pytest.raises(hccl_mpi.MismatchError, match=r"rank 0 sent more .* than the 12"):
            dist.recv(torch.zeros(3), 0, tag=tag)


def test_the_short_forms_of_a_groups_methods(ours, rank, size, gloo):
    def results(group):
        found, last = [values(rank + each) for each in range(8)], size - 1
        blocks = [[values(rank + each) for each in range(size)] for _ in range(3)]
        group.allreduce([found[0]], op=ReduceOp.MAX).wait()
        group.allreduce(found[1], ReduceOp.MIN).wait()
        group.allreduce(tensors=[found[2]]).wait()
        group.broadcast([found[3]]).wait()
        group.broadcast(found[4], root=last).wait()
        group.reduce(found[5], last).wait()
        group.allgather(blocks[0], values(rank)).wait()
        group.gather(blocks[1] if rank == 0 else [], values(rank), 0).wait()
        group.scatter(found[6], blocks[2] if rank == last else [], last).wait()
        group.reduce_scatter(found[7], blocks[2]).wait()
        group.barrier().wait()
        return [*found[:5], *found[5 + (rank != last) :], *blocks[0], *blocks[1]]

    assert_same(results(ours), results(gloo))


def test_splits_may_be_arrays(rank, size):
    splits = np.ones(size, int)
    dist.all_to_all_single(
        found := torch.zeros(size), torch.full((size,), 1.0 * rank), splits, splits
    )
    assert found.tolist() == list(range(size))


def test_finished_calls_let_go_of_their_tensors(rank, size):
    tensors = [torch.ones(3) for _ in range(3)]
    dist.all_reduce(tensors[0], ReduceOp.AVG, async_op=True).wait()
    sending = dist.isend(tensors[1], (rank + 1) % size)
    dist.recv(tensors[2], (rank - 1) % size)
    sending.wait()
    alive = [weakref.ref(each) for each in tensors]
    del tensors, sending
    assert [each() for each in alive] == [None] * 3


@pytest.mark.parametrize("make", [torch.clone, lambda tensor: tensor.repeat_interleave(2)[::2]])
def test_a_queued_call_owns_its_temporaries(rank, size, make):
    """Rank 0's calls wait behind one that the others join only after it has reused free memory."""

    def blocks(first):
        return [make(torch.full((1000,), float(first + each))) for each in range(size)]

    def join():
        return dist.all_reduce(torch.ones(1), async_op=True)

    scattered, exchanged = torch.empty(1000), [torch.empty(1000) for _ in range(size)]
    if rank:
        MPI.COMM_WORLD.Barrier()
    works = [join(), dist.scatter(scattered, None if rank else blocks(1), 0, async_op=True)]
    works.append(dist.all_to_all(exchanged, blocks(10 * rank), async_op=True))
    dist.all_gather(blocks(0), torch.ones(1000), async_op=True)
    bystanders = [torch.full((count,), -1.0) for count in (1000, 2000) * 100]
    if rank == 0:
        MPI.COMM_WORLD.Barrier()
    for work in *works, join():
        work.wait()
    assert (scattered == 1 + rank).all()
    assert all((block == 10 * peer + rank).all() for peer, block in enumerate(exchanged))
    assert all((each == -1).all() for each in bystanders)


def barrier_within(group, timeout):
    options = dist.BarrierOptions()
    options.timeout = timeout
    group.barrier(options).wait()


def sum_within(group, timeout):
    options = dist.AllreduceOptions()
    options.timeout = timeout
    group.allreduce([torch.ones(2)], options).wait()


def sum_after_setting(group, timeout):
    dist.distributed_c10d._set_pg_timeout(timeout, group)
    dist.all_reduce(torch.ones(2), group=group)


def monitor(group, timeout):
    dist.monitored_barrier(group, timeout, wait_all_ranks=True)


@pytest.mark.parametrize("call", [barrier_within, sum_within, sum_after_setting, monitor])
def test_a_later_timeout_may_be_longer_or_shorter(rank, size, call):
    group = dist.new_group(timeout=timedelta(seconds=1))
    time.sleep(1.5 if rank == 0 else 0)
    call(group, timedelta(seconds=30))
    group = dist.new_group()
    if rank:
        with pytest.raises(hccl_mpi.CollectiveTimeout, match="rank 0 did not come"):
            call(group, timedelta(seconds=0.3))
    MPI.COMM_WORLD.Barrier()
    group.comm.resume()


def test_a_call_ends_while_its_caller_sleeps(ours, rank, size):
    before, tensor, seen = ours.comm.stats().aicpu_calls, torch.ones(1 << 20), []
    work = dist.all_reduce(tensor, ReduceOp.AVG, async_op=True)
    work.get_future().then(lambda done: seen.append(done.value()[0]))
    for _ in range(1000):
        time.sleep(0 if seen else 0.01)
    assert seen[0] is tensor and (tensor == 1).all() and work.is_completed() and work.wait()
    assert ours.comm.stats().aicpu_calls == before + 1


def test_a_callback_may_wait_for_a_further_call(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.02 * rank)
    future = dist.all_reduce(torch.ones(1 << 18), async_op=True).get_future().then(again)
    assert (future.wait() == size * size).all()


def test_a_barrier_completes_earlier_calls(rank, size):
    tensors = [torch.ones(5, 2).T for _ in range(3)]
    for tensor in tensors:
        dist.all_reduce(tensor, async_op=True)
    dist.barrier()
    assert all((tensor == size).all() for tensor in tensors)


def test_groups(rank, size):
    members = [size - 1, 0]
    for local in False, True:
        group = dist.new_group(members, use_local_synchronization=local)
        if rank in members:
            dist.broadcast(tensor := torch.tensor([rank]), size - 1, group)
            assert tensor.item() == size - 1 and dist.get_backend(group) == "hccl_mpi"
            dist.destroy_process_group(group)
        elif local:  # torch 2.14 names later groups by a count, which must agree on all ranks.
            dist.destroy_process_group(dist.new_group([rank], use_local_synchronization=True))


def test_a_split_is_refused(ours):
    with pytest.raises(NotImplementedError, match="new_group"):
        ours.split_group([0, 1])


def test_a_mismatch_is_named_also_through_a_future(rank):
    tensor = torch.zeros(3 if rank else 4)
    with pytest.raises(hccl_mpi.MismatchError, match=r"count: .*4 on rank 0"):
        dist.all_reduce(tensor, group=dist.new_group())
    with pytest.raises(RuntimeError, match=r"count: .*4 on rank 0"):
        dist.all_reduce(tensor, group=dist.new_group(), async_op=True).get_future().wait()


def test_a_timeout_names_the_absent_rank(rank, size):
    group = dist.new_group(timeout=timedelta(seconds=0.5))
    if rank < size - 1:
        with pytest.raises(hccl_mpi.CollectiveTimeout) as caught:
            dist.all_reduce(torch.zeros(3), group=group)
        assert caught.value.missing_ranks == [size - 1]
        with pytest.raises(hccl_mpi.CollectiveTimeout, match=f"rank {size - 1} did not send"):
            dist.recv(torch.zeros(3), size - 1, group)
    MPI.COMM_WORLD.Barrier()
    group.comm.resume()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dist.broadcast(torch.eye(2).to_sparse(), 0), "only all_reduce takes sparse"),
        (lambda: dist.all_reduce(torch.zeros(2), ReduceOp.BAND), "BAND"),
        (lambda: dist.all_reduce(torch.zeros(2, dtype=torch.float8_e5m2)), "no SUM of"),
        (lambda: dist.all_gather([torch.zeros(2)], torch.zeros(2)), "one for each rank"),
        (lambda: dist.all_to_all_single(torch.zeros(7), torch.zeros(7)), "7 rows cannot be split"),
    ],
)
def test_what_cannot_run_is_refused_and_the_group_goes_on(call, words):
    with pytest.raises(hccl_mpi.HcclError, match=words):
        call()
    dist.barrier()


def test_tensors_as_buffers_of_a_communicator(ours, rank, size):
    for dtype in torch.float32, torch.int64, torch.bfloat16, torch.float16:
        ours.comm.Allreduce(MPI.IN_PLACE, tensor := torch.ones(3, 2, dtype=dtype))
        assert (tensor == size).all()
    ours.comm.Bcast((tensor := torch.full((3, 2), rank))[:, 0], size - 1)
    assert tensor.tolist() == [[size - 1, rank]] * 3
