"""Large calls whose blocks are read in one go where neither end has gaps, and else in slices."""

from contextlib import contextmanager

import numpy as np
import pytest
from cases import (
    LAST,
    RANK,
    RANKS,
    SHARES_MEMORY,
    SIZE,
    UNTOUCHED,
    Case,
    assert_same,
    comm_with,
    counting,
    few_ranks,
    registered,
)
from mpi4py import MPI

pytestmark = [
    pytest.mark.mpi,
    pytest.mark.skipif(not SHARES_MEMORY, reason="needs shared memory"),
    few_ranks,
]

# Doubles in a block: over two steps of a copy, and no multiple of a slice.
COUNT = (1 << 20) + 4099
PAIRS = SIZE * (SIZE - 1)


@contextmanager
def unsliced(comm, sends):
    """Checks how many sends of all ranks were read in one go. `sends` may be a range."""
    with counting(comm, "unsliced_sends") as counts:
        yield
    allowed = sends if isinstance(sends, range) else [sends]
    assert counts[0] in (allowed if comm._session.context.single_copy else [0])


def blocks_from(source, targets=RANKS):
    return np.array([np.arange(COUNT) + 1e7 * source + 1e8 * target for target in targets])


def with_gaps(array):
    spread = np.full((*array.shape, 2), float(UNTOUCHED))[..., 0]
    spread[...] = array
    return spread


@pytest.mark.parametrize(
    ("method", "in_place", "sends"),
    [
        ("Scatter", False, SIZE - 1),
        ("Scatter", True, SIZE - 1),
        ("Scatterv", False, range(1, SIZE)),
        ("Alltoall", False, PAIRS),
        ("Alltoall", True, 0),  # A block may arrive only once the one in its place has left.
        ("Alltoallv", False, range(1, PAIRS + 1)),
        ("Alltoallw", False, range(1, PAIRS + 1)),
        ("Allgather", False, PAIRS * (SIZE == 2)),
        ("Allgather", True, PAIRS * (SIZE == 2)),
        ("Gather", False, 0),
    ],
)
def test_collectives(method, in_place, sends):
    with unsliced(comm_with(), sends):
        Case(method, COUNT, LAST, in_place, scattered=True, dtype="f8").run(comm_with())


def test_registered_memory():
    comm = comm_with()
    empty = registered(comm, 2 * SIZE * COUNT * 8)
    with unsliced(comm, PAIRS):
        Case("Alltoall", COUNT, dtype="f8", empty=empty).run(comm)


@pytest.mark.parametrize("side", ["sent", "received"])
def test_gaps_on_one_rank_keep_only_its_own_blocks_in_slices(side):
    buffers = {"sent": blocks_from(RANK), "received": np.zeros((SIZE, COUNT))}
    if RANK == LAST:
        buffers[side] = with_gaps(buffers[side])
    with unsliced(comm_with(), PAIRS - (SIZE - 1)):
        comm_with().Alltoall(*buffers.values())
    assert_same(buffers["received"], np.concatenate([blocks_from(peer, [RANK]) for peer in RANKS]))


def test_a_root_copies_its_own_block_into_gaps_while_a_reader_is_late():
    comm, received = comm_with(), np.zeros(COUNT)
    if RANK:
        comm.recv(source=0)
        comm.Iscatter(None, received).Wait()
    else:
        request = comm.Iscatter(blocks_from(0), received := with_gaps(received))
        for _ in range(10):
            assert not request.Test()
        for peer in RANKS[1:]:
            comm.send(None, peer)
        request.Wait()
        assert (received.base[:, 1] == UNTOUCHED).all()
    assert_same(received, blocks_from(0, [RANK])[0])


@pytest.mark.parametrize("method", ["Neighbor_alltoall", "Neighbor_allgather"])
def test_a_torus_with_edges_to_the_rank_itself(method):
    torus, is_gather = comm_with().Create_cart([SIZE, 1], [True, True]), "gather" in method
    sources = (RANK - 1) % SIZE, (RANK + 1) % SIZE, RANK, RANK
    received = np.zeros((4, COUNT))
    with unsliced(torus, 2 * SIZE):
        getattr(torus, method)(blocks_from(RANK, [0] if is_gather else range(4)), received)
    for block, source in enumerate(sources):
        assert_same(received[block], blocks_from(source, [0 if is_gather else block ^ 1])[0])
    torus.Free()


@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_batch_in_both_directions(has_gaps):
    left, right = (RANK - 1) % SIZE, (RANK + 1) % SIZE
    sent, received = blocks_from(RANK, [0, 1]), np.zeros((2, COUNT))
    received = with_gaps(received) if has_gaps and RANK == LAST else received
    with unsliced(comm_with(), 2 * (SIZE - has_gaps)):
        comm_with().batch_send_recv(
            [(sent[0], left), (sent[1], right)], [(received[0], right), (received[1], left)]
        )
    assert_same(received, np.concatenate([blocks_from(right, [0]), blocks_from(left, [1])]))


def test_spare_room_stays_untouched():
    received = np.full(COUNT + 300_000, float(UNTOUCHED))
    with unsliced(comm_with(), SIZE - 1):
        comm_with().Scatterv([blocks_from(0), [COUNT] * SIZE], received)
    assert_same(received[:COUNT], blocks_from(0, [RANK])[0])
    assert (received[COUNT:] == UNTOUCHED).all()


def test_calls_of_two_communicators_started_in_either_order():
    comms = comm_with(), comm_with().Dup()
    cases = [Case("Alltoall", COUNT, dtype="f8") for _ in comms]
    with (
        unsliced(comms[0], range(PAIRS + 1)),
        counting(comms[0], "unsliced_sends") as first,
        counting(comms[1], "unsliced_sends") as second,
    ):
        order = slice(None, None, -1 if RANK % 2 else 1)
        MPI.Request.Waitall(
            [case.start(comm) for case, comm in [*zip(cases, comms, strict=True)][order]]
        )
    # Whichever call comes first gets each pair's offer.
    assert first[0] + second[0] >= PAIRS * comms[0]._session.context.single_copy
    for case in cases:
        case.check()
    comms[1].Free()


def test_an_offer_that_has_to_make_way_in_a_full_queue_goes_on_in_slices():
    comm, other = comm_with(), comm_with().Dup()
    case = Case("Scatter", COUNT, dtype="f8")
    with unsliced(comm, 0):
        if RANK == 0:
            request = case.start(comm)
            assert not request.Test()
        for _ in range(200):
            Case("Bcast", 1).run(other)
        (case.start(comm) if RANK else request).Wait()
    case.check()
    other.Free()
