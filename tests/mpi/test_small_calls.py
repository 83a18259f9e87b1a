"""Calls that may skip the slice loop. Each rank decides that alone, so the two ways must meet."""

import time

import pytest
from cases import ALL_METHODS, LAST, RANK, SIZE, Case, comm_with, few_ranks, needs_peers

pytestmark = pytest.mark.mpi

# In bytes: around what a descriptor holds, and around the longest block of such a call.
EDGES = 48, 49, 2047, 4096, 4097


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", ALL_METHODS)
def test_blocks_at_the_limits(method, in_place):
    for count in EDGES:
        Case(method, count, LAST, in_place, dtype="i1").run(comm_with())


@needs_peers
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", ["Allreduce", "Reduce", "Allgather", "Alltoall", "Alltoallv"])
def test_the_slice_loop_takes_over_when_a_peer_is_late(method, in_place):
    for late in 0, LAST:
        case = Case(method, 100, 0, in_place)
        time.sleep(0.002 * (late == RANK))
        case.run(comm_with())


@needs_peers
@few_ranks
@pytest.mark.parametrize("method", ["Bcast", "Scatter", "Scatterv"])
def test_a_root_that_runs_ahead_overwrites_nothing_unread(method):
    comm, cases = comm_with(), [Case(method, 13 + 37 * step % 1000) for step in range(200)]
    time.sleep(0.02 * (RANK == LAST))
    for case in cases:
        getattr(comm, method)(*case.arguments)
    for case in cases:
        case.check()


@pytest.mark.parametrize("method", ["Allreduce", "Allgather", "Alltoall"])
def test_a_small_buffer_cuts_small_blocks_too(method):
    Case(method, 1000).run(comm_with(buffer_size=4096 * SIZE))
