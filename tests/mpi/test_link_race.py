"""Exchanges whose messages take the ring or the kernel's copy, as their senders find faster."""

import numpy as np
import pytest
from cases import RANK, SHARES_MEMORY, SIZE, Case, assert_same, comm_with, few_ranks

pytestmark = [
    pytest.mark.mpi,
    pytest.mark.skipif(not SHARES_MEMORY, reason="needs shared memory"),
    few_ranks,
]

# More than a period of the race, so that each way gets its trial whichever leads.
CALLS = 140
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE


def stamped(rank, call, count=5003):
    return np.arange(count) + 10**6 * call + 10**9 * rank


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", ["Alltoall", "Alltoallv", "Allgather", "Allgatherv", "Scatter"])
def test_collectives(method, in_place):
    for _ in range(CALLS):
        Case(method, 33_001 if method == "Scatter" else 9001, 0, in_place).run(comm_with())


def test_a_halo_exchange_whose_buffer_is_rewritten_at_once():
    ring = comm_with().Create_cart([SIZE], [True])
    sent, received = np.empty((2, 2, 5003), int)
    for call in range(CALLS):
        sent[:] = stamped(RANK, call), -stamped(RANK, call)
        ring.Neighbor_alltoall(sent, received)
        sent[:] = 0
        assert_same(received, np.array([-stamped(LEFT, call), stamped(RIGHT, call)]))
    ring.Free()


@pytest.mark.parametrize("step", [1, 2])
def test_a_batch_of_several_slices_whose_receiver_may_have_gaps(step):
    received = np.empty(40_001 * step, int)[::step]
    for call in range(CALLS):
        sent = stamped(RANK, call, received.size)
        comm_with().batch_send_recv([(sent, RIGHT)], [(received, LEFT)])
        sent[:] = 0
        assert_same(received, stamped(LEFT, call, received.size))
