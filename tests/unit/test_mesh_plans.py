"""The plans that C writes by itself are Python's, which the verifier proves, byte for byte."""

from array import array
from itertools import product

import pytest

from hccl_mpi.native import ffi, lib
from hccl_mpi.runtime.config import read_options
from hccl_mpi.runtime.mesh_rules import mesh_rules
from hccl_mpi.runtime.planner import Planner
from hccl_mpi.schedule.collectives import PAIR_COUNTS, REDUCING, ROOTED, Collective
from hccl_mpi.topology import Topology

TWO_DIES = Topology.from_hosts([0] * 17, dies=[rank % 2 for rank in range(17)])

ONE_DIE = Topology.single_host(17)
USERS_OPS = lib.HCCL_COMMUTES, lib.HCCL_DOES_NOT_COMMUTE


def planner_with(options=None, topology=TWO_DIES, **facts):
    return Planner(topology, None, read_options(options or {}, {}), **facts)


def is_written(planner, collective, size, nbytes, rank=0, root=0, in_place=False, op_kind=0):
    """If it is, it must be what Python answers."""
    is_unsized = collective in PAIR_COUNTS or collective is Collective.BARRIER
    head = [collective, root, in_place, op_kind, 0 if is_unsized else nbytes, rank, 0]
    rules = mesh_rules(planner)
    plan = ffi.new("char[]", lib.HCCL_LONGEST_MESH_PLAN)
    question = ffi.new("hccl_plan_question *", head)
    length = lib.hccl_write_mesh_plan(rules, question, size, planner.options.buffer_size, plan)
    if length:
        expected = planner.answer(array("q", [*head, size, *range(size)]).tobytes())
        assert array("i", ffi.unpack(plan, length)) == array("i", expected), (size, head)
    return length > 0


@pytest.mark.parametrize("collective", Collective, ids=lambda each: each.method)
@pytest.mark.parametrize("oversubscribed", [False, True])
def test_every_rank_and_root(collective, oversubscribed):
    planner = planner_with(oversubscribed=oversubscribed)
    for size in 2, 3, 5, 16:
        roots = {0, 1, size - 1} if collective in ROOTED else {0}
        for rank, root, in_place in product(range(size), roots, (False, True)):
            assert is_written(planner, collective, size, 512, rank, root, in_place)
    for in_place in False, True:
        assert is_written(planner, collective, 1, 512, in_place=in_place)


@pytest.mark.parametrize(
    ("options", "facts"),
    [
        ({}, {"can_read_peers": True}),
        ({}, {"oversubscribed": True}),
        ({}, {"why_no_segments": "no room", "can_read_peers": True}),
        ({"links": "p2p"}, {"oversubscribed": True}),
        ({"deterministic": "strict"}, {}),
        ({"buffer_size": 1 << 16}, {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("topology", [ONE_DIE, TWO_DIES], ids=["one die", "two dies"])
def test_every_size_and_setting(options, facts, topology):
    planner = planner_with(options, topology, mpi_vendor="Open MPI", **facts)
    sizes = [0, 1, *(1 << each for each in range(7, 25))]
    written = [
        is_written(planner, collective, size, nbytes, size // 2, op_kind=op_kind)
        for collective, size, nbytes in product(Collective, (1, 2, 3, 10, 16, 17), sizes)
        for op_kind in (
            lib.HCCL_ROUNDS_TO_HALF if size % 2 else 0,
            *(USERS_OPS if collective in REDUCING else ()),
        )
    ]
    assert any(written)


@pytest.mark.parametrize("op_kind", USERS_OPS)
def test_a_users_op_on_a_pair_and_on_shared_cores(op_kind):
    planner = planner_with(oversubscribed=True)
    for in_place, rank, root in product((False, True), (0, 1), (0, 1)):
        assert is_written(planner, Collective.REDUCE, 2, 16, rank, root, in_place, op_kind)
        for size in 2, 5:
            assert is_written(planner, Collective.ALLREDUCE, size, 16, rank, 0, in_place, op_kind)


def test_large_calls_are_left_to_python_where_there_are_dies():
    for rank, in_place in product(range(3), (False, True)):
        call = Collective.ALLTOALL, 3, 4 << 20, rank, 0, in_place
        assert is_written(planner_with(topology=ONE_DIE), *call)
        assert not is_written(planner_with(topology=TWO_DIES), *call)


@pytest.mark.parametrize("options", [{"algo": "ring"}, {"engine": "CCU_SCHED"}], ids=str)
def test_options_that_choose_leave_the_plan_to_python(options):
    assert not is_written(planner_with(options), Collective.ALLREDUCE, 4, 64)
