"""Streams, events and graphs."""

import threading
import weakref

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

pytestmark = [pytest.mark.mpi, few_ranks]

WORLD, TOTAL = MPI.COMM_WORLD, sum(RANKS)


@pytest.fixture(params=["auto", "host"])
def comm(request):
    return comm_with(engine=request.param)


def test_a_stream_has_every_collective(comm):
    stream, cases = comm.stream(), [Case(method, 50, LAST) for method in ALL_METHODS]
    for case in cases:
        getattr(stream, case.method)(*case.arguments)
    stream.synchronize()
    for case in cases:
        case.check()


def test_each_call_sees_the_result_of_the_one_before(comm):
    stream, values = comm.stream(), np.ones((9000, 2))
    for _ in range(4):
        stream.Allreduce(MPI.IN_PLACE, values)
        stream.Allreduce(MPI.IN_PLACE, values[:, 1])
    stream.synchronize()
    assert (values == [SIZE**4, SIZE**8]).all()


def test_independent_streams_overtake_each_other(comm):
    streams = [comm.stream(independent=True) for _ in range(3)]
    totals = [np.full(50_000, number) for number in range(3)]
    for number in np.random.default_rng(comm.rank).permutation(3):
        streams[number].Allreduce(MPI.IN_PLACE, totals[number])
    comm.Barrier()
    for number, stream in enumerate(streams):
        stream.synchronize()
        assert (totals[number] == number * comm.size).all()


def test_an_event_orders_streams_of_two_communicators(comm):
    first, second = comm.stream(), comm_with(engine="aicpu").stream()
    assert first.record().query()
    values, total, table = np.full(9000, float(RANK)), np.zeros(9000), np.zeros((SIZE, 9000))
    if RANK == LAST > 0:
        WORLD.recv(source=0)
    first.Allreduce(values, total)
    event = first.record()
    second.wait(event)
    second.Allgather(total, table)
    if RANK == 0 < LAST:
        assert not event.query() and not second.record().query()
        WORLD.send(None, LAST)
    second.synchronize()
    assert event.query()
    assert (table == TOTAL).all()


def test_a_graph_reads_its_buffers_at_each_launch(comm):
    stream, values, total, table = comm.stream(), np.zeros(5), np.zeros(5), np.zeros((SIZE, 5))
    calls = comm.stats().calls
    with stream.capture() as graph:
        stream.Allreduce(values, total)
        stream.Allgather(total, table)
    assert (len(graph), comm.stats().calls) == (2, calls)
    for step, run in enumerate(
        [
            *[graph.replay] * 5,
            lambda: graph.launch().Wait(),
            lambda: MPI.Request.Waitall([graph.launch()]),
        ]
    ):
        values[:] = step + RANK
        run()
        assert (table == step * SIZE + TOTAL).all()


def test_a_launched_graph_is_part_of_its_stream(comm):
    stream, values = comm.stream(), np.ones(9000)
    with stream.capture() as graph:
        stream.Allreduce(MPI.IN_PLACE, values)
    events = []
    for step in 1, 2:
        if RANK == LAST > 0:
            WORLD.recv(source=0)
        request = graph.launch()
        if RANK == 0 < LAST:
            assert all(event.query() for event in events)
            assert not stream.record().query()
            with pytest.raises(ValueError, match="still running"):
                graph.launch()
            WORLD.send(None, LAST)
        events.append(stream.record())
        stream.synchronize()
        assert (values == SIZE**step).all()
        request.Wait()


def let_the_last_rank_go():
    if RANK == 0:
        WORLD.send(None, LAST)


@needs_peers
def test_queued_calls_hold_their_buffers_only_until_they_end(comm):
    stream, total, inputs = comm.stream(), np.zeros(7), []
    comm.Allreduce(np.ones(7), total)  # With the plan cached, the arguments are read in C.
    if RANK == LAST:
        WORLD.recv(source=0)
    for _ in range(20):
        inputs.append(weakref.ref(values := np.ones(7)))
        stream.Allreduce(values, total)
    assert RANK != 0 or all(each() is not None for each in inputs)
    let_the_last_rank_go()
    stream.record().synchronize()
    assert all(each() is None for each in inputs[:-1])
    assert (total == SIZE).all()


@needs_peers
def test_a_chain_of_events_may_be_long():
    comm = comm_with()
    stream, calls = comm.stream(), comm.stats().calls
    if RANK == LAST:
        WORLD.recv(source=0)
    stream.Barrier()
    for _ in range(10_000 if RANK == 0 else 0):
        stream.wait(stream.record())
    let_the_last_rank_go()
    stream.synchronize()
    usual = threading.stack_size(256 << 10)  # Too small to drop the chain by recursion.
    dropper = threading.Thread(target=stream.Barrier)
    dropper.start()
    threading.stack_size(usual)
    dropper.join()
    stream.synchronize()
    assert comm.stats().calls == calls + 2


@needs_peers
def test_a_stream_is_usable_after_resume():
    comm = hccl_mpi.Comm(WORLD)
    told, untold = comm.stream(), comm.stream()
    if RANK != LAST:
        told.Barrier()
        untold.Barrier()
    WORLD.Barrier()
    if RANK == LAST:
        comm.abort("on purpose")
    for _ in range(2 * (RANK != LAST)):
        with pytest.raises(hccl_mpi.HcclError, match="on purpose"):
            told.synchronize()
    comm.resume()
    if RANK != LAST:
        with pytest.raises(hccl_mpi.HcclError, match="ended by an error before resume"):
            untold.synchronize()
    assert told.record().query() and untold.record().query()


def test_an_empty_graph_ends_at_once(comm):
    with comm.stream().capture() as graph:
        pass
    graph.replay()
    assert graph.launch().Test()


def test_misuse_is_refused(comm):
    stream = comm.stream()
    with pytest.raises(TypeError, match="event is None"):
        stream.wait(None)
    with pytest.raises(ValueError, match=r"Allreduce: a stream cannot run .*device buffer"):
        stream.Allreduce(MPI.IN_PLACE, OnDevice(np.zeros(1)))
    with pytest.raises(ValueError, match="during a capture"), stream.capture() as graph:
        stream.Barrier()
        stream.synchronize()
    with pytest.raises(ValueError, match="ended with an error"):
        graph.replay()
    stream.Barrier()
    stream.synchronize()
