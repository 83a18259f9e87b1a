"""Nonblocking and persistent calls. `ci/sanitize thread` runs this file."""

import gc
import random
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import (
    ALL_METHODS,
    LAST,
    RANK,
    RANKS,
    SIZE,
    Case,
    OnDevice,
    comm_with,
    few_ranks,
    needs_peers,
)
from mpi4py import MPI

import hccl_mpi
from hccl_mpi.runtime.config import ENGINE_SETTINGS

pytestmark = [pytest.mark.mpi, few_ranks]

WORLD, TOTAL = MPI.COMM_WORLD, sum(RANKS)


@pytest.fixture(params=["auto", "host", "aicpu"])
def comm(request):
    return comm_with(engine=request.param)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_every_nonblocking_form(comm):
    before = comm.stats()
    for method in ALL_METHODS:
        for count, in_place in (0, False), (9, False), (9, False), (5003, True):
            case = Case(method, count, LAST, in_place)
            request = case.start(comm)
            assert isinstance(request, MPI.Request)
            assert request.Wait() is True
            assert not request
            case.check()
    assert comm.stats().calls == before.calls + 4 * len(ALL_METHODS)
    assert comm.stats().handed_to_mpi == before.handed_to_mpi


def test_every_persistent_form(comm):
    for method in ALL_METHODS:
        case = Case(method, 9, LAST, scattered=True)
        request = getattr(comm, f"{method}_init")(*case.arguments, info=MPI.INFO_NULL)
        assert isinstance(request, MPI.Prequest)
        for _ in range(2):
            request.Start()
            request.Wait()
            case.check()
        request.Free()


def finish_by_testany(requests):
    eventually(lambda: MPI.Request.Testany(requests) == (MPI.UNDEFINED, True))


def finish_by_waitsome(requests):
    while MPI.Request.Waitsome(requests) is not None:
        pass


def finish_by_waitany(requests):
    finished = [MPI.Request.Waitany(requests) for _ in requests]
    assert sorted(finished) == list(range(len(requests)))


def finish_by_test(requests):
    for request in requests:
        eventually(request.Test)


def finish_by_get_status(requests):
    eventually(lambda: all(request.Get_status() for request in requests))
    assert MPI.Request.Testall(requests)


@pytest.mark.parametrize(
    "finish",
    [
        MPI.Request.Waitall,
        MPI.Request.waitall,
        finish_by_testany,
        finish_by_waitsome,
        finish_by_waitany,
        finish_by_test,
        finish_by_get_status,
    ],
)
def test_requests_work_beside_native_ones(comm, finish):
    cases = [Case("Allreduce", 20_000), Case("Alltoall", 5)]
    own, received = np.array([RANK]), np.array([-1])
    requests = [
        cases[0].start(comm),
        WORLD.Irecv(received, (RANK - 1) % SIZE),
        cases[1].start(comm),
        WORLD.Isend(own, (RANK + 1) % SIZE),
    ]
    finish(requests)
    assert not any(requests)
    assert received == (RANK - 1) % SIZE
    for case, request in zip(cases, requests[::2], strict=True):
        case.check()
        request.Wait()


@needs_peers
def test_a_call_neither_blocks_nor_ends_early(comm):
    fresh = hccl_mpi.Comm(WORLD, engine=comm.explain("Barrier", blocking=False).engine)
    cases = Case("Allreduce", 5), Case("Allgather", 5)
    if RANK == LAST:
        WORLD.recv(source=0)
    first, second = cases[0].start(fresh), fresh.Allgather_init(*cases[1].arguments)
    second.Start()
    if RANK == 0:
        assert not first.Test() and not second.Test()
        assert not MPI.Request.Testany([first, second])[1]
        with pytest.raises(ValueError, match="the request is active"):
            second.Start()
        WORLD.send(None, LAST)
    MPI.Request.Waitall([first, second])
    for case in cases:
        case.check()


@needs_peers
def test_waitany_takes_what_ends_first_and_lets_signal_handlers_run():
    comm = comm_with()
    if RANK == LAST:
        WORLD.send("first", 0)
        WORLD.recv(source=0)
    ours = comm.Ibarrier()
    if RANK == 0:
        requests = [ours, WORLD.irecv(source=LAST)]
        assert ours.waitany(requests) == (1, "first")
        usual = signal.signal(signal.SIGALRM, lambda *_: WORLD.send(None, LAST))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        assert ours.Waitany(requests) == 0
        signal.signal(signal.SIGALRM, usual)
    ours.Wait()


def test_a_call_ends_in_the_background():
    comm, values = comm_with(), np.full(200_000, float(RANK))
    calls = comm.stats().calls
    request = comm.Iallreduce(MPI.IN_PLACE, values)
    eventually(lambda: comm.stats().calls > calls)  # Reading the counts advances nothing.
    assert (values == TOTAL).all()
    request.Wait()


def test_the_native_thread_is_woken_whatever_came_before(comm):
    """Waiting at once switches its alarm off or lengthens the delay."""
    program, small, large = random.Random(2), np.zeros(3), np.zeros(40_000)
    for _ in range(12):
        for values in program.choices([small, large], k=program.randrange(4)):
            comm.Iallreduce(MPI.IN_PLACE, values).Wait()
        request = comm.Iallreduce(MPI.IN_PLACE, program.choice([small, large]))
        eventually(request.Get_status)  # MPI's own method, which cannot run the call.
        assert request.Test()


def test_persistent_calls_read_their_buffers_at_each_start(comm):
    values, total, column = np.zeros(3000), np.zeros(3000), np.zeros((4, 2))[:, 0]
    requests = [comm.Allreduce_init(values, total), comm.Bcast_init(column, LAST, MPI.INFO_NULL)]
    for step in range(6):
        values[:] = column[:] = step + RANK
        type(requests[0]).Startall(requests)
        if step % 2:
            MPI.Request.Waitall(requests)
        else:
            finish_by_test(requests)
        assert (total == step * SIZE + TOTAL).all() and (column == step + LAST).all()
        assert all(requests)
    for request in requests:
        request.Free()
    assert requests == [MPI.REQUEST_NULL] * 2


@pytest.mark.parametrize("count", [1, 100_000])
@pytest.mark.parametrize("wrap", [np.asarray, OnDevice])
def test_persistent_calls_match_by_their_init_and_start_in_any_order(comm, count, wrap):
    totals = [np.zeros(count) for _ in range(4)]
    values = [np.full(count, 100.0**number) for number in range(4)]
    requests = [
        comm.Allreduce_init(wrap(sent), wrap(total))
        for sent, total in zip(values, totals, strict=True)
    ]
    before = comm.stats().calls
    for step in range(2):
        for number in np.random.default_rng([RANK, step]).permutation(5):
            requests[number].Start() if number < 4 else (barrier := comm.Ibarrier())
        MPI.Request.Waitall([*requests, barrier])
        assert [total[-1] for total in totals] == [SIZE * 100.0**number for number in range(4)]
    assert comm.stats().calls - before == (10 if wrap is np.asarray else 2)


@pytest.mark.parametrize("order", ["same", "reversed on one rank", "random"])
def test_more_persistent_calls_than_a_queue_holds(comm, order):
    values, totals = np.zeros((150, 9)), np.zeros((150, 9))
    pairs = [(values[i, : 1 + i % 9], totals[i, : 1 + i % 9]) for i in range(150)]
    requests = [comm.Allreduce_init(*pair) for pair in pairs]
    if order == "random":
        random.Random(RANK).shuffle(requests)
    elif order != "same" and RANK == LAST:
        requests.reverse()
    for step in range(3):
        values[:] = np.arange(150)[:, None] + step * RANK
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        for i, (_, total) in enumerate(pairs):
            assert (total == i * SIZE + step * TOTAL).all()
    for request in requests:
        request.Free()


@pytest.mark.parametrize(
    "finish", [MPI.Request.Waitall, finish_by_waitany, finish_by_waitsome, finish_by_testany]
)
def test_a_long_list_of_small_calls_and_messages(comm, finish):
    methods = "Allreduce", "Allreduce", "Reduce", "Bcast", "Allgather", "Alltoall", "Allgatherv"
    cases = [Case(methods[i // 3 % 7], i % 11, i % SIZE, i % 5 == 0) for i in range(300)]
    own, received = np.array([RANK]), np.array([-1])
    time.sleep(0.01 * (RANK == LAST))  # The others get ahead.
    requests = [case.start(comm) for case in cases]
    requests.insert(100, WORLD.Irecv(received, (RANK - 1) % SIZE))
    requests.insert(290, WORLD.Isend(own, (RANK + 1) % SIZE))
    finish(requests)
    assert not any(requests) and received == (RANK - 1) % SIZE
    for case in cases:
        case.check()


def test_a_long_list_gives_the_index_and_status_of_each_request(comm):
    received, status = np.zeros(300, int), MPI.Status()
    sends = [WORLD.Isend(np.array([tag]), RANK, tag) for tag in range(1, 300, 2)]
    requests = [
        WORLD.Irecv(received[i : i + 1], RANK, i) if i % 2 else comm.Ibarrier() for i in range(300)
    ]
    for _ in range(300):
        index = MPI.Request.Waitany(requests, status)
        assert not requests[index] and status.tag == (index if index % 2 else MPI.ANY_TAG)
    assert MPI.Request.Waitany(requests) == MPI.UNDEFINED and MPI.Request.Waitall(sends)
    assert received[1::2].tolist() == list(range(1, 300, 2))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_small_call_reads_the_result_of_one_before_it(comm, in_place):
    sums, unrelated = np.ones((7, 3)), np.ones((7, 2, 3))
    time.sleep(0.01 * (RANK == LAST))
    requests = []
    for i in range(6):
        pair = (MPI.IN_PLACE, sums[6]) if in_place else (sums[i], sums[i + 1])
        requests += [comm.Iallreduce(*pair), comm.Iallreduce(*unrelated[i])]
    MPI.Request.Waitall(requests)
    assert (sums[6] == SIZE**6).all() and (unrelated[:6, 1] == SIZE).all()


def test_inactive_persistent_requests_equal_only_themselves(comm):
    first, second = comm.Barrier_init(), comm.Barrier_init()
    assert [first, second, MPI.REQUEST_NULL].index(second) == 1
    assert first != MPI.REQUEST_NULL != first and first != second
    first.Free()
    assert first == MPI.REQUEST_NULL


@pytest.mark.parametrize("copy", [MPI.Request, lambda request: MPI.Request.f2py(request.py2f())])
def test_a_persistent_request_may_be_waited_for_through_a_copy(comm, copy):
    request = comm.Allreduce_init(np.ones(3), total := np.zeros(3))
    for _ in range(3):
        total[:] = 0
        request.Start()
        copy(request).Wait()
        assert (total == SIZE).all()
    assert request.Test()
    request.Free()


def test_mpi4pys_own_startall_starts_our_requests(comm):
    case = Case("Allreduce", 5)
    request = comm.Allreduce_init(*case.arguments)
    MPI.Prequest.Startall([request])
    MPI.Request.Waitall([request])
    case.check()


@needs_peers
def test_buffers_live_until_the_call_ends(comm):
    result = np.zeros(50_000)
    if RANK == LAST:
        WORLD.recv(source=0)
    values = np.full(result.size, float(RANK))
    alive = weakref.ref(values)
    handle = comm.Iallreduce(values, result).handle
    del values
    if RANK == 0:
        gc.collect(0)
        assert alive() is not None
        WORLD.send(None, LAST)
    MPI.Request.fromhandle(handle).Wait()
    assert (result == TOTAL).all()
    comm.Ibarrier().Wait()
    assert alive() is None


@needs_peers
def test_a_request_may_be_freed_while_its_call_runs():
    comm, case = comm_with(), Case("Allreduce", 5)
    if RANK == LAST:
        WORLD.recv(source=0)
    case.start(comm).Free()
    later = comm.Ibarrier()
    if RANK == 0:
        WORLD.send(None, LAST)
    later.Wait()
    case.check()


@needs_peers
def test_mpi_may_finish_a_request_while_the_native_thread_completes_it():
    """Either thread may then be the one that frees it."""
    comm, deadline = comm_with(engine="aicpu"), time.monotonic() + 60
    for turn in range(200):
        values = np.array([turn + RANK])
        request = comm.Iallreduce(MPI.IN_PLACE, values)
        while not MPI.Request.Test(request):  # A pause would let the native thread finish first.
            assert time.monotonic() < deadline
        assert values == turn * SIZE + TOTAL


def test_a_communicator_may_be_freed_with_a_call_in_flight():
    comm, case = hccl_mpi.Comm(WORLD.Dup()), Case("Allreduce", 50_000)
    requests = [case.start(comm)]
    comm.Free()
    MPI.Request.Waitall(requests)
    case.check()


def test_many_calls_on_several_communicators_awaited_in_any_order():
    comms = [comm_with(engine=engine) for engine in ("auto", "host", "aicpu")]
    program, pending = random.Random(1), []
    for _ in range(60):
        case = Case(program.choice(ALL_METHODS), program.choice([1, 70, 9000]), LAST)
        comm = program.choice(comms)
        if program.random() < 0.15:
            case.run(comm)
        else:
            pending.append((case, case.start(comm)))
    random.Random(RANK).shuffle(pending)
    for case, request in pending:
        request.Wait()
        case.check()


def test_communicators_may_be_used_in_a_different_order_on_each_rank():
    work = [(comm_with(engine=engine), Case("Allreduce", 9000)) for engine in ("auto", "host")]
    for request in [case.start(comm) for comm, case in work[:: -1 if RANK % 2 else 1]]:
        request.Wait()
    for _, case in work:
        case.check()


def test_several_python_threads():
    def work(comm, cases):
        for blocking, first, second in zip(*[iter(cases)] * 3, strict=True):
            requests = [first.start(comm), second.start(comm)]
            blocking.run(comm)
            requests[1].Wait()
            MPI.Request.Waitall(requests)
            first.check()
            second.check()

    comms = [comm_with(engine=engine) for engine in ("auto", "host", "aicpu")]
    programs = [[Case(method, 3000, LAST) for method in ALL_METHODS] for _ in comms]
    with ThreadPoolExecutor(len(comms)) as pool:
        list(pool.map(work, comms, programs))


def test_one_thread_may_wait_for_anothers_calls(comm):
    cases = [Case("Allreduce", 3000) for _ in range(12)]
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(case.start(comm).Wait) for case in cases]
    for wait, case in zip(waits, cases, strict=True):
        assert wait.result()
        case.check()


@pytest.mark.parametrize("setting", ENGINE_SETTINGS.values(), ids=lambda each: each.word)
def test_every_engine_word(setting, monkeypatch):
    monkeypatch.setenv("HCCL_OP_EXPANSION_MODE", setting.word)
    comm, word = hccl_mpi.Comm(WORLD), setting.word.upper()
    engines = ["host", "aicpu" if SIZE > 1 else "host"]
    if word.startswith(("HOST", "AICPU", "AI_CPU")):
        engines = ["host" if word.startswith("HOST") else "aicpu"] * 2
    assert [comm.explain("Allreduce", blocking=each).engine for each in (True, False)] == engines
    Case("Allreduce", 1000).run(comm)
    case = Case("Allreduce", 1000)
    case.start(comm).Wait()
    case.check()
    assert comm.stats().aicpu_calls == engines.count("aicpu")
    assert (comm.stats().fast_launches == 0) if "CACHE" in word else comm.stats().fast_launches


def test_mpis_own_class_starts_and_copies_our_persistent_requests(comm):
    request = comm.Allreduce_init(MPI.IN_PLACE, total := np.ones(3))
    MPI.Prequest.Startall([request])
    request.Wait()
    (copy := MPI.Prequest(request)).Start()
    copy.Wait()
    assert (total == SIZE**2).all()
