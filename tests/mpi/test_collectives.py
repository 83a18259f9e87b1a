"""Every blocking collective, executor and link against NumPy."""

import inspect
from functools import partial

import numpy as np
import pytest
from cases import (
    ALL_METHODS,
    LAST,
    METHODS,
    RANK,
    RANKS,
    ROOTED,
    SHARES_MEMORY,
    SIZE,
    Case,
    as_bound_call,
    assert_same,
    comm_with,
    few_ranks,
    needs_peers,
    registered,
)
from mpi4py import MPI

import hccl_mpi
from hccl_mpi.executors import names
from hccl_mpi.executors.hccl_names import COUNTERPARTS
from hccl_mpi.schedule.collectives import Collective

pytestmark = pytest.mark.mpi

# ci/test runs this file with both settings of HCCL_MPI_LINKS, which covers the three links.
LINK_ENGINES = (
    {"shared_memory": "AIV", "single_copy": "CCU_SCHED"} if SHARES_MEMORY else {"p2p": "auto"}
)
EXECUTORS = sorted({name for collective in Collective for name in names(collective)})
# With this much scratch, blocks of SLICED elements take several slices.
SMALL_BUFFER, SLICED = 4096 * SIZE, 2503


def on_link(link, **options):
    comm = comm_with(engine=LINK_ENGINES[link], **options)
    if link == "single_copy" and "not permitted" in str(comm.explain("Barrier")):
        pytest.skip("this machine forbids reading another process")
    return comm


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", ALL_METHODS)
def test_any_count(method, in_place):
    comm = comm_with()
    for count in 0, 1, 67, 9001:
        for scattered in False, True:
            Case(method, count, LAST, in_place, scattered).run(comm)


@pytest.mark.parametrize("method", ROOTED)
def test_any_root(method):
    for root in RANKS:
        for in_place in False, True:
            Case(method, 33, root, in_place, dtype="i8").run(comm_with())


@pytest.mark.parametrize("method", METHODS)
def test_large_blocks(method):
    for in_place in False, True:
        Case(method, 600_011 // SIZE, SIZE // 2, in_place).run(comm_with())


@few_ranks
@pytest.mark.parametrize("method", ["Allreduce", "Bcast", "Allgather", "Alltoall"])
def test_outputs_past_the_cache(method):
    count = 1_200_007 // (SIZE if method in ("Allgather", "Alltoall") else 1)
    Case(method, count, LAST, dtype="f8").run(comm_with())


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_methods_and_bound_calls_meet_and_share_their_plans(method, in_place):
    comm = comm_with()
    for dtype in "f4", "i1":
        Case(method, 5, LAST, in_place, dtype=dtype).run(comm)
        for binding_rank in 0, LAST, None:
            case, before = Case(method, 5, LAST, in_place, dtype=dtype), comm.stats()
            call = partial(as_bound_call, comm, method)
            (call if binding_rank == RANK else getattr(comm, method))(*case.arguments)
            case.check()
            assert comm.stats().calls == before.calls + 1
            assert comm.stats().fast_launches == before.fast_launches + 1


UNFIT = {"ars"} if SIZE == 1 else {"ars", "single"}  # jobs/programs/on_hosts.py runs ars.


@pytest.mark.parametrize("link", LINK_ENGINES)
@pytest.mark.parametrize("executor", [name for name in EXECUTORS if name not in UNFIT])
def test_every_executor(executor, link):
    comm = on_link(link, algo=executor, buffer_size=SMALL_BUFFER * SIZE)
    for collective in Collective:
        if executor in names(collective):
            method = collective.method
            explanation = comm.explain(method, 1 << 20, root=LAST)
            assert explanation.executor == executor
            assert explanation.link == link or SIZE == 1
            Case(method, 3, LAST, dtype="i2").run(comm)
            Case(method, SLICED, LAST, scattered=True, dtype="f8").run(comm)
            Case(method, SLICED, LAST, in_place=True, dtype="f8").run(comm)
    assert comm.stats().scratch_bytes <= SMALL_BUFFER * SIZE


@pytest.mark.parametrize("link", LINK_ENGINES)
def test_many_slices_stay_within_the_buffer(link):
    comm = on_link(link, buffer_size=SMALL_BUFFER)
    for method in ALL_METHODS:
        for in_place in False, True:
            Case(method, SLICED, 0, in_place, scattered=True, dtype="f8").run(comm)
    assert comm.stats().scratch_bytes <= SMALL_BUFFER


@few_ranks
@pytest.mark.parametrize(
    "known",
    [each for each in COUNTERPARTS if each.collective is Collective.REDUCE],
    ids=lambda each: each.hccl_name,
)
def test_hccls_reduce_executors(known):
    comm = hccl_mpi.Comm(MPI.COMM_WORLD, algo=f"reduce={known.hccl_name}")
    unshared = "memory is off" in str(comm.explain("Barrier"))
    unreadable = known.link == "single_copy" and "not permitted" in str(comm.explain("Barrier"))
    if known.link and (unshared or unreadable):
        with pytest.raises(hccl_mpi.HcclError, match=f"the {known.link} link is not available"):
            Case("Reduce", 5).run(comm)
        return
    assert comm.explain("Reduce", 4096).executor == known.executor
    Case("Reduce", 4099, LAST).run(comm)
    Case("Reduce", 4099, LAST, empty=registered(comm)).run(comm)


@needs_peers
def test_a_forced_executor_that_cannot_run_is_an_error():
    with pytest.raises(hccl_mpi.HcclError, match="single needs one rank"):
        Case("Allreduce", 5).run(comm_with(algo="single"))


@few_ranks
@pytest.mark.parametrize("method", METHODS)
def test_keywords_are_mpi4pys(method):
    comm = comm_with()
    parameters = list(inspect.signature(getattr(MPI.COMM_WORLD, method)).parameters)
    assert list(inspect.signature(getattr(comm, method)).parameters) == parameters
    for _ in range(2):
        case, before = Case(method, 4, LAST), comm.stats().fast_launches
        keywords = list(zip(parameters, case.arguments, strict=False))
        getattr(comm, method)(**dict(reversed(keywords)))
        case.check()
    assert comm.stats().fast_launches == before + 1


@few_ranks
@pytest.mark.parametrize(
    ("form", "used"),
    [
        (lambda a: [a, MPI.DOUBLE], slice(0, 6)),
        (lambda a: (a, "d"), slice(0, 6)),
        (lambda a: [a, None], slice(0, 6)),
        (lambda a: [a, 4], slice(0, 4)),
        (lambda a: [a, np.int32(4), MPI.DOUBLE], slice(0, 4)),
        (lambda a: [a, None, MPI.DOUBLE], slice(0, 6)),
        (lambda a: [a, 0, MPI.DOUBLE], slice(0, 0)),
        (lambda a: [a, (3, 2)], slice(2, 5)),
        (lambda a: [a, (3, 2), MPI.DOUBLE], slice(2, 5)),
        (lambda a: [a, (None, 2), MPI.DOUBLE], slice(2, 6)),
        (lambda a: [a, 3, 2, MPI.DOUBLE], slice(2, 5)),
        (lambda a: [a.view("u1"), 4, MPI.DOUBLE], slice(0, 4)),
        (lambda a: a.reshape(2, 3), slice(0, 6)),
    ],
)
def test_buffer_forms(form, used):
    expected = np.zeros(6)
    expected[used] = (np.arange(6.0) * SIZE + sum(RANKS))[used]
    for _ in range(2):
        result = np.zeros(6)
        comm_with().Allreduce(form(np.arange(6.0) + RANK), form(result))
        assert_same(result, expected)


COUNTS, STARTS = [2] * SIZE, [3 * rank for rank in RANKS]


@pytest.mark.parametrize(
    ("form", "stride"),
    [
        (lambda a: a[: 2 * SIZE], 2),
        (lambda a: [a[: 2 * SIZE], MPI.INT], 2),
        (lambda a: [a, 2], 2),
        (lambda a: [a, COUNTS, MPI.INT], 2),
        (lambda a: [a, (COUNTS, None), MPI.INT], 2),
        (lambda a: [a, (2, 3), MPI.INT], 3),
        (lambda a: [a, (tuple(COUNTS), range(0, 3 * SIZE, 3))], 3),
        (lambda a: [a, COUNTS, STARTS, "i"], 3),
        (lambda a: (a, np.array(COUNTS, "i4"), np.array(STARTS, "i8"), MPI.INT), 3),
        (lambda a: [a, np.array(COUNTS, "u2"), np.repeat(STARTS, 2)[::2], MPI.INT], 3),
    ],
)
def test_buffer_forms_with_counts(form, stride):
    expected = np.full(3 * SIZE, -1, "i")
    for rank in RANKS:
        expected[rank * stride :][:2] = rank
    for _ in range(2):
        result = np.full(3 * SIZE, -1, "i")
        comm_with().Allgatherv(np.full(2, RANK, "i"), form(result))
        assert_same(result, expected)


def test_reduce_scatter_without_counts():
    case = Case("Reduce_scatter", 7)
    comm_with().Reduce_scatter(*case.arguments[:2])
    case.check()


@pytest.mark.parametrize("sendbuf", [None, [MPI.IN_PLACE, 0, MPI.FLOAT], (MPI.IN_PLACE, MPI.FLOAT)])
def test_other_ways_to_say_in_place(sendbuf):
    for method in ["Allreduce", "Allgatherv"] * 2:
        case = Case(method, 7, in_place=True)
        getattr(comm_with(), method)(sendbuf, case.arguments[1])
        case.check()


def test_scatterv_may_send_the_same_data_to_all():
    for _ in range(2):
        result = np.zeros(4)
        comm_with().Scatterv([np.arange(4.0), ([4] * SIZE, [0] * SIZE)], result)
        assert_same(result, np.arange(4.0))


@needs_peers
def test_a_barrier_holds_until_the_last_rank_comes():
    comm, world = comm_with(), MPI.COMM_WORLD
    if RANK == LAST:
        deadline = MPI.Wtime() + 0.05
        while MPI.Wtime() < deadline:
            assert not world.Iprobe(tag=7)
    comm.Barrier()
    if RANK == LAST:
        for _ in range(LAST):
            world.recv(tag=7)
    else:
        world.send(None, LAST, tag=7)


@needs_peers
def test_a_wait_keeps_mpi_progressing():
    comm, message = comm_with(), np.full(1 << 18, float(RANK))
    request = comm.Irecv(message, source=1) if RANK == 0 else MPI.REQUEST_NULL
    if RANK == 1:
        comm.Send(message, dest=0)
    Case("Allreduce", 4).run(comm)
    if RANK == 0:
        request.Wait()
        assert (message == 1).all()


def test_wildcard_receives_never_see_our_traffic():
    comm, message = comm_with(), np.zeros(1 << 16)
    request = comm.Irecv(message, MPI.ANY_SOURCE, MPI.ANY_TAG)
    for method in METHODS:
        Case(method, 100).run(comm)
    assert not request.Test()
    comm.Send(np.array([42.0]), RANK)
    request.Wait()
    assert message[0] == 42
    comm.Barrier()
