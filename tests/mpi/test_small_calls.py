"""Calls that may skip the slice loop. Each rank decides that alone, so the two ways must meet."""

import time

import pytest
from cases import ALL_METHODS, LAST, RANK, SHARES_MEMORY, SIZE, Case, comm_with, counting, few_ranks
from mpi4py import MPI

pytestmark = pytest.mark.mpi
shares_memory = pytest.mark.skipif(not SHARES_MEMORY, reason="needs shared memory")

# In bytes: around what a descriptor holds, and around the longest block of such a call.
EDGES = 48, 49, 2047, 4096, 4097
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
    comm = comm_with(algo="mesh")
    with counting(comm, *SHORT_CALLS) as counts:
        Case(method, count, dtype="i1").run(comm)
    assert sum(counts) == (SIZE if count <= 4096 else 0)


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
