"""Calls that may skip the slice loop. Each rank decides that alone, so the two ways must meet."""

import time

import numpy as np
import pytest
from cases import (
    ALL_METHODS,
    LAST,
    RANK,
    SHARES_MEMORY,
    SIZE,
    Case,
    assert_same,
    comm_with,
    counting,
    few_ranks,
)
from mpi4py import MPI

pytestmark = pytest.mark.mpi
shares_memory = pytest.mark.skipif(not SHARES_MEMORY, reason="needs shared memory")

# In bytes: around what a descriptor holds, and around the longest block of such a call.
EDGES = 48, 49, 2047, 2048, 9001, 32767, 32768, 32769
OTHERS = [rank for rank in range(SIZE) if rank != RANK]
SHORT_CALLS = "short_calls", "short_calls_taken_over"


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", ALL_METHODS)
def test_blocks_at_the_limits(method, in_place):
    for count in EDGES:
        Case(method, count, LAST, in_place, dtype="i1").run(comm_with())


@shares_memory
@few_ranks
@pytest.mark.parametrize("method", ["Allreduce", "Bcast", "Gather", "Scatter", "Alltoall"])
@pytest.mark.parametrize("count", EDGES)
def test_the_short_way_is_taken_up_to_its_limit(method, count):
    comm = comm_with(algo="mesh_one_shot" if method in ("Allreduce", "Bcast") else "mesh").Dup()
    with counting(comm, *SHORT_CALLS) as counts:
        Case(method, count, dtype="i1").run(comm)
    comm.Free()
    assert sum(counts) == (SIZE if count <= 32768 else 0)


@shares_memory
@few_ranks
@pytest.mark.parametrize("count", [1, 6, 7, 255, 256, 2000])
@pytest.mark.parametrize(("send_step", "receive_step"), [(1, 2), (3, 1), (2, 3)])
def test_blocks_with_gaps_take_the_short_way(count, send_step, receive_step):
    def data(rank):
        return np.arange(SIZE * count * send_step) + 10**6 * rank

    comm = comm_with()
    received, expected = np.full((2, SIZE * count * receive_step), -1)
    blocks = [data(rank)[::send_step].reshape(SIZE, count)[RANK] for rank in range(SIZE)]
    expected[::receive_step] = np.concatenate(blocks)
    spaced = MPI.INT64_T.Create_resized(0, 8 * receive_step).Commit()
    with counting(comm, *SHORT_CALLS) as counts:
        comm.Alltoall(data(RANK)[::send_step], [received, count, spaced])
    spaced.Free()
    assert_same(received, expected)
    assert sum(counts) == SIZE


@shares_memory
@few_ranks
@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("edges", [2, 7, 32])
def test_many_edges_to_one_peer_keep_their_order_when_the_queue_fills(edges, count):
    line = comm_with().Create_dist_graph_adjacent(
        [0] * edges * (RANK == 1), [1] * edges * (RANK == 0)
    )
    sent = np.arange(40 * edges * count).reshape(40, -1)
    received = np.full_like(sent, -1)
    time.sleep(0.01 * (RANK == 1))
    with counting(line, *SHORT_CALLS) as counts:
        for source, target in zip(sent, received, strict=True):
            line.Neighbor_alltoall([source, count, MPI.INT64_T], [target, count, MPI.INT64_T])
    line.Free()
    assert_same(received, sent if RANK == 1 else np.full_like(sent, -1))
    assert counts[0] > 40 * (SIZE - 2)


@shares_memory
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", ["Allreduce", "Reduce", "Allgather", "Alltoall", "Alltoallv"])
def test_the_slice_loop_takes_over_when_a_peer_is_late(method, in_place):
    for late in 0, LAST:
        comm, case = comm_with(algo="mesh"), Case(method, 100, 0, in_place)
        with counting(comm, "short_calls_taken_over") as taken_over:
            if late == RANK:  # Until the others are in the call, or past it.
                MPI.Request.waitall([MPI.COMM_WORLD.irecv(source=peer) for peer in OTHERS])
                case.run(comm)
            else:
                request = case.start(comm)
                for _ in range(50):  # The short way gives up after 0.5 ms, and seldom looks.
                    time.sleep(0.0001)
                    request.Test()
                MPI.COMM_WORLD.send(None, late)
                request.Wait()
                case.check()
        assert taken_over[0] or (method, late) == ("Reduce", 0) or SIZE > 3


@shares_memory
@few_ranks
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("algo", ["star", "tree", "recursive_doubling"])
def test_the_slice_loop_takes_over_in_any_round(algo, in_place):
    comm = comm_with(algo=algo)
    with counting(comm, *SHORT_CALLS) as counts:
        for late in None, *range(SIZE):
            time.sleep(0.003 * (late == RANK))
            Case("Allreduce", 100, 0, in_place).run(comm)
    assert algo != "star" or sum(counts) == SIZE * (SIZE + 1)


@shares_memory
@few_ranks
@pytest.mark.parametrize("method", ["Bcast", "Scatter", "Scatterv"])
def test_a_root_that_runs_ahead_overwrites_nothing_unread(method):
    comm, cases = comm_with(), [Case(method, 13 + 37 * step % 1000) for step in range(200)]
    time.sleep(0.02 * (RANK == LAST))
    with counting(comm, *SHORT_CALLS) as counts:
        for case in cases:
            getattr(comm, method)(*case.arguments)
    assert sum(counts)
    for case in cases:
        case.check()


@pytest.mark.parametrize("method", ["Allreduce", "Allgather", "Alltoall"])
def test_a_small_buffer_cuts_small_blocks_too(method):
    Case(method, 1000).run(comm_with(buffer_size=4096 * SIZE))


@pytest.mark.parametrize("different_calls", [15, 16, 17, 48])
def test_a_loop_may_have_more_different_calls_than_are_remembered(different_calls):
    comm = comm_with()
    calls = [
        (count, dtype, op, fold)
        for count in range(1, 13)
        for dtype in ("i8", "f8")
        for op, fold in ((MPI.SUM, np.sum), (MPI.MAX, np.max))
    ][:different_calls]
    for turn in range(4):
        for count, dtype, op, fold in calls:
            inputs = np.arange(SIZE * count, dtype=dtype).reshape(SIZE, count) + turn
            result = np.full(count, -1, dtype)
            comm.Allreduce(inputs[RANK], result, op)
            assert_same(result, fold(inputs, axis=0))


@shares_memory
@few_ranks
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("count", [1, 5, 50, 700])
def test_reductions_with_gaps_take_the_short_way_while_they_are_short(count, in_place):
    pairs = np.zeros((SIZE, count), np.dtype([("value", "f8"), ("rank", "i4")], align=True))
    pairs["value"] = np.random.default_rng(count).random(pairs.shape)
    pairs["rank"] = np.arange(SIZE)[:, None]
    comm = comm_with(algo="mesh_one_shot")
    for _ in range(8):  # The later ones are remembered calls.
        best = pairs[RANK].copy() if in_place else np.zeros_like(pairs[RANK])
        padding = best.view("i4")[3::4]
        padding[:] = 77
        sent = MPI.IN_PLACE if in_place else [pairs[RANK], MPI.DOUBLE_INT]
        with counting(comm, *SHORT_CALLS) as counts:
            comm.Allreduce(sent, [best, MPI.DOUBLE_INT], MPI.MAXLOC)
        assert_same(best["value"], pairs["value"].max(axis=0))
        assert best["rank"].tolist() == pairs["value"].argmax(axis=0).tolist()
        assert (padding == 77).all() and sum(counts) == (SIZE if count < 700 else 0)


@pytest.mark.parametrize("waits_later", [False, True])
def test_a_remembered_call_sees_that_its_handle_is_another_datatype_now(waits_later):
    comm = comm_with()
    for stride in 2, 3, 1, -2, 2:
        column = MPI.INT64_T.Create_vector(4, 1, stride).Commit()
        for turn in range(8):
            expected = np.full(24, -1)
            expected[12 + stride * np.arange(4)] = turn + np.arange(4)
            found = expected.copy() if RANK == 0 else np.full(24, -1)
            request = (comm.Ibcast if waits_later else comm.Bcast)([found[12:], 1, column])
            if turn == 7:
                column.Free()
            assert not request or request.Wait()
            assert_same(found, expected)
