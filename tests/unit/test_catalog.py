"""The algorithms follow HCCL's step tables, and cost what the catalog says."""

import pytest

from hccl_mpi.algorithms import nhr_v1
from hccl_mpi.executors import Call, flat
from hccl_mpi.schedule.collectives import PAIR_COUNTS, SHARED_COUNTS
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.selection import parse_algo, select
from hccl_mpi.topology import Topology


def decided(collective, name, size):
    return select(Call(collective, Topology.single_host(size), 1 << 20), parse_algo(name))


@pytest.mark.parametrize(
    ("collective", "name", "steps"),
    [
        (C.REDUCE_SCATTER, "nhr", [(4, {4, 2}), (3, {3}), (1, {1})]),
        (C.ALLGATHERV, "nhr", [(4, {0}), (2, {0}), (1, {0, 3})]),
        (C.REDUCE_SCATTER, "nb", [(1, {1, 3}), (2, {2}), (4, {4})]),
        (C.ALLGATHERV, "nb", [(1, {0}), (2, {0, 4}), (4, {0})]),
        (C.REDUCE_SCATTER, "ring", [(1, {4}), (1, {3}), (1, {2}), (1, {1})]),
    ],
)
def test_the_sends_of_rank_0_of_5(collective, name, steps):
    exchanges = decided(collective, name, 5).schedule(0).exchanges
    sends = [send for exchange in exchanges for send in exchange.sends]
    assert [(send.peer, {value.chunk for value in send.data}) for send in sends] == steps


def test_the_grids_of_nhr_v1():
    grids = {size: nhr_v1.grid(size) for size in (5, 7, 12, 14, 23)}
    assert grids == {5: (1, 5), 7: (3, 2), 12: (3, 4), 14: (4, 3), 23: (5, 4)}


def test_a_split_link_keeps_half_of_the_chunks_off_shared_memory():
    exchanges = decided(C.ALLREDUCE, "split_link", 2).schedule(0).exchanges[1:]
    assert [[send.p2p_only for send in each.sends] for each in exchanges] == [[False, True]] * 2


@pytest.mark.parametrize("collective", sorted(set(C) - PAIR_COUNTS - SHARED_COUNTS - {C.EXSCAN}))
def test_costs_bound_the_busiest_member_within_a_factor_of_three(collective):
    for name, algorithm in flat.algorithms(collective).items():
        for size in (2, 7, 8, 12):
            decision, cost = decided(collective, name, size), algorithm.cost(size)
            loads = [
                [transfer for each in schedule.exchanges for transfer in getattr(each, direction)]
                for schedule in map(decision.schedule, range(size))
                for direction in ("sends", "receives")
            ]
            chunks = max(sum(len(transfer.data) for transfer in load) for load in loads)
            volume = chunks / (decision.parts * decision.call.blocks)
            assert cost.messages / 3 <= max(map(len, loads)) <= cost.messages, (name, size)
            assert cost.volume / 3 <= volume <= cost.volume + 1e-9, (name, size)
