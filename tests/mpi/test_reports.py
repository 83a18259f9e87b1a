"""Options on a live communicator, and what it tells of its calls."""

import logging
import sys
from functools import partial

import numpy as np
import pytest
from cases import LAST, METHODS, RANK, SIZE, Case, comm_with, few_ranks
from mpi4py import MPI

import hccl_mpi
from hccl_mpi.native import lib
from hccl_mpi.schedule.collectives import Collective

pytestmark = [pytest.mark.mpi, few_ranks]

WORLD = MPI.COMM_WORLD


@pytest.mark.parametrize("method", METHODS)
def test_a_repeated_call_runs_no_python(method):
    comm, case, entered = comm_with(), Case(method, 8, LAST), []
    call = getattr(comm, method)
    for _ in range(2):
        entered.clear()
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        call(*case.arguments)
        sys.setprofile(None)
    case.check()
    # Only a wait that has grown long, on a busy machine, comes back to look for the cause.
    assert not entered or entered[0].co_name == "attend"


def test_stats_count_calls_and_bytes():
    comm = hccl_mpi.Comm(WORLD, buffer_size=777_777)
    assert comm.stats().calls == 0
    for _ in range(3):
        Case("Allreduce", 10).run(comm)
    Case("Allgather", 2).run(comm)
    stats = comm.stats()
    assert (stats.calls, stats.fast_launches, stats.handed_to_mpi) == (4, 2, {})
    usage = {name: each[:2] for name, each in stats.by_collective.items()}
    assert usage == {"Allreduce": (3, 120), "Allgather": (1, 8 * SIZE)}


def test_the_plan_table_is_bounded(request):
    request.addfinalizer(partial(setattr, lib, "hccl_plan_table_limit", lib.hccl_plan_table_limit))
    lib.hccl_plan_table_limit = 4000
    comm = hccl_mpi.Comm(WORLD, buffer_size=888_888)
    early = Case("Allreduce", 5000)
    persistent = comm.Allreduce_init(*early.arguments)
    sizes = []
    for method in METHODS:
        for count in 1, 10, 100, 1000:
            Case(method, count).run(comm)
            sizes.append(lib.hccl_plan_table_bytes)
    assert max(sizes) <= 4000 and sizes != sorted(sizes)
    persistent.Start()  # Its plan has left the table.
    persistent.Wait()
    early.check()


def test_a_plan_does_not_grow_with_the_message():
    context = comm_with()._session.context
    small, large = (context.decide(context.call(Collective.ALLREDUCE, 1 << n)) for n in (28, 40))
    assert len(small.plan(RANK, False, 0)) == len(large.plan(RANK, False, 0))


def test_explain_gives_the_decision_and_why():
    explanation = comm_with(algo="Ring", links="p2p").explain("allreduce", 1 << 24)
    assert (explanation.executor, explanation.engine, explanation.link) == ("ring", "host", "p2p")
    assert explanation.reason == "forced by algo ring"
    assert explanation.slice_bytes % 128 == 0
    for part in "ring", "host", explanation.reason, "off, because links is p2p":
        assert part in str(explanation)


def test_the_entry_log_shows_every_call(monkeypatch, caplog):
    monkeypatch.setenv("HCCL_ENTRY_LOG_ENABLE", "1")
    caplog.set_level(logging.INFO, "hccl_mpi")
    comm = hccl_mpi.Comm(WORLD)
    for _ in range(2):
        comm.Allreduce(MPI.IN_PLACE, np.zeros(37, "i2"), MPI.MAX)
    first, second = caplog.messages
    assert first == second
    assert all(part in first for part in (f"rank {RANK}", "Allreduce", "37", "int16", "MAX"))


@pytest.mark.parametrize(
    ("setting", "topics"),
    [("", set()), ("alg", {"ALG"}), ("TASK, alg", {"ALG", "TASK"}), ("^ALG", {"TASK", "RESOURCE"})],
)
def test_the_debug_log_shows_its_topics(monkeypatch, caplog, setting, topics):
    monkeypatch.setenv("HCCL_DEBUG_CONFIG", setting)
    caplog.set_level(logging.INFO, "hccl_mpi")
    Case("Bcast", 5).run(hccl_mpi.Comm(WORLD))
    assert {message.split()[2] for message in caplog.messages} == topics
    assert ("on this host, [] over the network" in caplog.text) == ("RESOURCE" in topics)


def test_the_null_communicator_is_refused_by_name():
    with pytest.raises(TypeError, match=r"comm is MPI\.COMM_NULL, expected"):
        hccl_mpi.Comm(MPI.COMM_NULL)


def test_each_communicator_has_its_own_options(monkeypatch):
    monkeypatch.setenv("HCCL_ALGO", "allreduce=level0:NHR")
    comms = hccl_mpi.Comm(WORLD), hccl_mpi.Comm(WORLD, algo="ring")
    assert [comm.explain("Allreduce", 64).executor for comm in comms] == ["nhr", "ring"]


def test_one_ranks_bad_setting_raises_on_all(monkeypatch):
    with pytest.raises(ValueError, match="buffer_size is -1, expected") as caught:
        hccl_mpi.Comm(WORLD, buffer_size=-1 if RANK == LAST else None)
    assert isinstance(caught.value, hccl_mpi.HcclError)
    assert SIZE == 1 or f"on rank {LAST}" in str(caught.value)
    if RANK == 0:
        monkeypatch.setenv("HCCL_BUFFSIZE", "200MB")
    with pytest.raises(hccl_mpi.HcclError, match="HCCL_BUFFSIZE is '200MB', expected"):
        hccl_mpi.Comm(WORLD)


@pytest.mark.parametrize("buffer_size", [128, 1000, 128 * SIZE * 3])
def test_a_tiny_buffer_works_or_is_refused_by_name(buffer_size):
    comm = comm_with(buffer_size=buffer_size)
    for method in METHODS:
        for in_place in False, True:
            try:
                Case(method, 100, LAST, in_place).run(comm)
            except ValueError as error:
                assert f"buffer_size is {buffer_size}" in str(error)
    assert comm.stats().calls and comm.stats().scratch_bytes <= buffer_size
