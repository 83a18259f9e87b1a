"""Planning for large jobs. Work is counted in lines of Python that run, and never timed."""

import sys
import tracemalloc
from array import array

import pytest

from hccl_mpi.algorithms import catalog, nhr_doubling
from hccl_mpi.cli.verify import prove
from hccl_mpi.executors import Call, registry
from hccl_mpi.executors.cost import BETWEEN_DIES
from hccl_mpi.runtime import planner as planner_module
from hccl_mpi.runtime.config import read_options
from hccl_mpi.runtime.planner import Planner
from hccl_mpi.schedule.collectives import ROOTED
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.selection import parse_algo, select
from hccl_mpi.selection.simulator import simulate
from hccl_mpi.selection.tuning import UNSIZED
from hccl_mpi.topology import Topology

VECTOR = 4 << 20
PLACE_BYTES = 16


def hosts_of_8(size):
    return Topology.from_hosts(rank // 8 for rank in range(size))


def planner_for(topology):
    return Planner(topology, None, read_options({}, {}))


def question(collective, size, nbytes, root=0, rank=0):
    nbytes = 0 if collective in UNSIZED else nbytes
    return array("q", [collective, root, 0, 0, nbytes, rank, 0, size, *range(size)]).tobytes()


def lines_and_plan(collective, size, nbytes=VECTOR):
    planner, asked, lines = planner_for(hosts_of_8(size)), question(collective, size, nbytes), 0

    def trace(*_):
        nonlocal lines
        lines += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        plan = planner.answer(asked)
    finally:
        sys.settrace(before)
    return lines, plan


def peak_bytes(collective, size):
    planner, asked = planner_for(hosts_of_8(size)), question(collective, size, VECTOR)
    tracemalloc.start()
    try:
        planner.answer(asked)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", autouse=True)
def _imported_executors():
    select(Call(C.ALLREDUCE, hosts_of_8(32), VECTOR))


@pytest.mark.parametrize("collective", C, ids=lambda each: each.method)
def test_work_and_memory_are_linear_in_the_plan_and_the_ranks(collective):
    for size in 128, 2048:
        lines, plan = lines_and_plan(collective, size)
        items = len(plan) // PLACE_BYTES + size
        assert lines <= 60_000 + 80 * items
        assert peak_bytes(collective, size) <= 200_000 + 800 * items


@pytest.mark.parametrize("nbytes", [8, 64 << 10, VECTOR, 1 << 30])
@pytest.mark.parametrize("size", [16384, 16376])
def test_an_allreduce_has_a_short_plan_however_many_the_hosts(size, nbytes):
    lines, plan = lines_and_plan(C.ALLREDUCE, size, nbytes)
    assert len(plan) <= 100_000 and lines <= 250_000


@pytest.mark.parametrize("size", [8, 11, 19, 35, 38])
def test_rows_with_doubling_between_them(size, monkeypatch):
    monkeypatch.setattr(nhr_doubling, "SHORTEST_ROW", 4)  # The proof would else take long.
    executor = registry.find(C.ALLREDUCE, "nhr_doubling")
    call = Call(C.ALLREDUCE, Topology.from_hosts(range(size)), 1 << 20, shared_memory=False)
    [recipe] = executor.recipes(call, {})
    prove(call, executor, recipe)
    [stage] = recipe.stages
    for schedule in map(select(call, parse_algo("nhr_doubling")).schedule, range(size)):
        sends = [send for exchange in schedule.exchanges for send in exchange.sends]
        chunks = sum(len(send.data) for send in sends)
        assert len(sends) <= stage.cost.messages and chunks / recipe.parts <= stage.cost.volume


def test_doubling_between_rows_costs_few_bytes():
    cost = catalog.ALLREDUCE["nhr_doubling"].cost
    assert all(cost(size).volume <= 1.05 * 2 for size in range(128, 8192))


@pytest.mark.parametrize("collective", sorted(ROOTED), ids=lambda each: each.method)
def test_roots_that_stand_alike_share_a_decision(collective, monkeypatch):
    topology, selections = Topology.from_hosts("aaabbbccd"), []

    def counted(*arguments):
        selections.append(arguments)
        return select(*arguments)

    monkeypatch.setattr(planner_module, "load_selector", lambda: counted)
    planner = planner_for(topology)
    questions = [question(collective, 9, 32 << 10, root, rank=4) for root in range(9)]
    plans = list(map(planner.answer, questions))
    assert len(selections) == 4  # Rank 0, and one for each size of host.
    assert plans == [planner_for(topology).answer(each) for each in questions]


@pytest.mark.parametrize("die_of", [lambda rank: rank // 16, lambda rank: rank % 8])
def test_128_ranks_on_eight_dies_use_the_dies(die_of):
    topology = Topology.from_hosts([0] * 128, dies=map(die_of, range(128)))
    passes = {C.ALLREDUCE: 2, C.BCAST: 1, C.ALLGATHER: 1, C.REDUCE_SCATTER_BLOCK: 1}
    for collective, count in passes.items():
        decision = select(call := Call(collective, topology, VECTOR))
        crossed = simulate(decision, call.block_bytes).nbytes[BETWEEN_DIES]
        assert decision.executor.name == "nested"
        assert crossed == pytest.approx(count * 7 * VECTOR, rel=0.01)
    for collective, nbytes in (C.ALLREDUCE, 8), (C.BARRIER, 0):
        found = simulate(select(Call(collective, topology, nbytes)), nbytes)
        assert found.most_peers <= 15 and found.messages[BETWEEN_DIES] <= 8 * 7
