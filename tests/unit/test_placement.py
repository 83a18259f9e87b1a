"""The verifier proves placements right. These show that they also waste no copy."""

import pytest

from hccl_mpi.executors import Call
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.placement import place
from hccl_mpi.schedule.plan import pack, unpack
from hccl_mpi.schedule.program import Space
from hccl_mpi.selection import parse_algo, select
from hccl_mpi.topology import Topology


def program(collective, algo, **placement):
    decision = select(Call(collective, Topology.single_host(5), 1 << 20), parse_algo(algo))
    return place(decision.schedule(2), **placement)


def copies(placed):
    return [fold for round_ in placed.rounds for fold in round_.early]


@pytest.mark.parametrize("in_place", [False, True])
def test_two_shot_sums_lent_memory_straight_into_the_output(in_place):
    placed = program(C.ALLREDUCE, "mesh_two_shot", in_place=in_place)
    summing, sharing = placed.rounds
    [fold] = summing.folds
    assert fold.result.space is Space.OUTPUT
    assert [source.space for source in fold.sources].count(Space.BORROWED) == 4
    assert {message.places[0].space for message in sharing.receives} == {Space.OUTPUT}
    assert not copies(placed)


def test_streaming_keeps_a_sum_that_is_sent_out_of_the_output():
    placed = program(C.ALLREDUCE, "mesh_two_shot", streaming=True)
    assert placed.rounds[0].folds[0].result.space is Space.SCRATCH
    assert len(copies(placed)) == 1


def test_allgather_copies_its_own_block_only_out_of_place():
    assert len(copies(program(C.ALLGATHER, "ring"))) == 1
    assert not copies(program(C.ALLGATHER, "ring", in_place=True))


def test_a_ring_reuses_its_scratch():
    assert unpack(pack(program(C.REDUCE_SCATTER_BLOCK, "ring"))).slots == 3
