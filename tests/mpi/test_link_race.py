"""Exchanges whose messages take the ring or the kernel's copy, as their senders find faster."""

import ctypes
import mmap
import os
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from cases import RANK, SHARES_MEMORY, SIZE, Case, assert_same, comm_with, counting, few_ranks

pytestmark = [
    pytest.mark.mpi,
    pytest.mark.skipif(not SHARES_MEMORY, reason="needs shared memory"),
    few_ranks,
]

# More than a period of the race, so that each way gets its trial whichever leads.
CALLS = 520
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE


@contextmanager
def racing(comm, by_ring=True, by_kernel=True):
    """Checks which ways the raced messages of the block have taken."""
    with counting(comm, "raced_by_ring", "raced_by_kernel") as counts:
        yield
    races = comm._session.context.single_copy
    assert [count > 0 for count in counts] == [races and by_ring, races and by_kernel]


def stamped(rank, call, count=5003):
    return np.arange(count) + 10**6 * call + 10**9 * rank


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", ["Alltoall", "Alltoallv", "Allgather", "Allgatherv"])
def test_collectives(method, in_place):
    is_raced = method.startswith("Alltoall") or SIZE == 2
    with racing(comm_with(), is_raced, is_raced):
        for _ in range(CALLS):
            Case(method, 9001, 0, in_place).run(comm_with())


def test_a_halo_exchange_whose_buffer_is_rewritten_at_once():
    ring = comm_with().Create_cart([SIZE], [True])
    sent, received = np.empty((2, 2, 5003), int)
    with racing(ring):
        for call in range(CALLS):
            sent[:] = stamped(RANK, call), -stamped(RANK, call)
            ring.Neighbor_alltoall(sent, received)
            sent[:] = 0
            assert_same(received, np.array([-stamped(LEFT, call), stamped(RIGHT, call)]))
    ring.Free()


@pytest.mark.parametrize("step", [1, 2])
def test_a_batch_of_several_slices_whose_receiver_may_have_gaps(step):
    received = np.empty(40_001 * step, int)[::step]
    with racing(comm_with()):
        for call in range(CALLS):
            sent = stamped(RANK, call, received.size)
            comm_with().batch_send_recv([(sent, RIGHT)], [(received, LEFT)])
            sent[:] = 0
            assert_same(received, stamped(LEFT, call, received.size))


def run_ahead(comm, call, times):
    """Rank 0 must come back from its calls before the others start theirs, as where MPI buffers."""
    if RANK:
        comm.recv(source=0)
    for _ in range(times):
        call()
    for peer in range(1, SIZE) if RANK == 0 else ():
        comm.send(None, peer)
    comm.Barrier()


def test_a_rank_that_only_sends_to_a_neighbour_never_waits_for_it():
    line = comm_with().Create_dist_graph_adjacent([0] * (RANK == 1), [1] * (RANK == 0))
    received = np.empty(5003 * (RANK == 1), int)
    with racing(line, False, False):
        for call in range(20):
            sent = stamped(0, call, 5003 * (RANK == 0))
            run_ahead(line, partial(line.Neighbor_alltoall, sent, received), 1)
            assert_same(received, stamped(0, call, received.size))
    line.Free()


@pytest.mark.skipif(SIZE != 2, reason="larger jobs have other slices")
@pytest.mark.parametrize(("method", "kib", "times"), [("Bcast", 128, 3), ("Scatter", 128, 1)])
def test_a_root_runs_ahead_as_on_intel_mpi(method, kib, times):
    comm = comm_with()
    with racing(comm, False, False):
        for _ in range(10):
            case = Case(method, kib << 10, dtype="i1")
            run_ahead(comm, partial(getattr(comm, method), *case.arguments), times)
            case.check()


@pytest.mark.parametrize("engine", ["auto", "CCU_SCHED"])
def test_memory_that_the_kernel_may_not_read_goes_through_the_ring(engine):
    memfd_secret, count = 447, 5003
    file = ctypes.CDLL(None).syscall(memfd_secret, 0)
    if file < 0:
        pytest.skip("this kernel has no secret memory")
    os.ftruncate(file, 8 * count * SIZE)
    sent = np.frombuffer(mmap.mmap(file, 0), int).reshape(SIZE, count)
    os.close(file)
    received = np.empty((SIZE, count), int)
    with racing(comm_with(engine=engine), by_ring=engine == "auto", by_kernel=False):
        for call in range(CALLS):
            sent[:] = stamped(RANK, call, count)
            comm_with(engine=engine).Alltoall(sent, received)
            assert_same(received, np.array([stamped(peer, call, count) for peer in range(SIZE)]))
