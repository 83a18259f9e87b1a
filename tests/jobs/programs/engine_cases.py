"""On three ranks: programs that run on MPI, and that meet the engine's limits."""

import ctypes
import platform
import time
import weakref

import numpy as np
import pytest
from mpi4py import MPI
from staging import LARGE, RANK, SIZE, WORLD, check_sum, meet, new_comm, play, scenario

from hccl_mpi import MismatchError

HAS_THREADS = MPI.Query_thread() == MPI.THREAD_MULTIPLE


@scenario
def five_thousand_persistent_collectives():
    if not HAS_THREADS:  # MPI runs them then.
        return
    comm, totals = new_comm(links="p2p"), np.zeros((5000, 1), int)
    requests = [comm.Allreduce_init(np.full(1, n + RANK), each) for n, each in enumerate(totals)]
    for request in requests:
        request.Start()
        request.Wait()
    assert (totals[:, 0] == np.arange(5000) * SIZE + sum(range(SIZE))).all()
    for request in requests:
        request.Free()


def enter_float_mode(x87_bits, sse_bits):
    """Returns what leaves it."""
    libm, before = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    changed = (ctypes.c_uint32 * 8)(before[0] | x87_bits, *before[1:7], before[7] | sse_bits)
    libm.fesetenv(changed)
    return lambda: libm.fesetenv(before)


@scenario
def the_background_thread_rounds_as_the_caller_does():
    if not HAS_THREADS or platform.machine() != "x86_64":
        return
    comm = new_comm(algo="mesh")
    comm.Ibarrier().Wait()  # A thread starts in its maker's mode.
    upward, flush_to_zero, default = (0x800, 0x4000), (0, 0x8000), (0, 0)
    tiny = np.finfo("f8").tiny
    for mode, terms in (
        (upward, np.array([1, 1e-30, 0], "f8")),
        (upward, np.array([1, 1e-30, 0], "g")),
        (flush_to_zero, np.array([1.5 * tiny, -tiny, 0])),
        (default, np.array([1, 1e-30, 0])),
    ):
        for count in 3, 30_000:
            values, total = np.full(count, terms[RANK]), np.empty(count, terms.dtype)
            meet()
            time.sleep(0.01 * (RANK != 0))
            leave = enter_float_mode(*mode)
            expected = terms[0] + terms[1]
            request = comm.Iallreduce(values, total)
            leave()
            time.sleep(0.04 * (RANK == 0))
            request.Wait()
            assert (total == expected).all()
            assert (expected == terms[0] + terms[1]) == (mode is default)


def check_spare_room(comm, sent, rooms, step):
    """By rank. Each root in turn gathers and scatters."""
    blocks = [np.arange(count) + 10**7 * rank for rank, count in enumerate(sent)]
    padded = [
        np.r_[block, np.full(rooms[rank] - sent[rank], -1)] for rank, block in enumerate(blocks)
    ]
    for root in range(SIZE):
        whole, own = np.full(sum(rooms) * step, -1)[::step], np.full(rooms[RANK] * step, -1)[::step]
        comm.Gatherv(blocks[RANK], [whole, rooms], root)
        assert root != RANK or (whole == np.concatenate(padded)).all(), (sent, rooms)
        comm.Scatterv([np.concatenate(blocks), sent], own, root)
        assert (own == padded[RANK]).all(), (sent, rooms)


@scenario
def gatherv_and_scatterv_leave_spare_room_untouched():
    for options in {}, {"buffer_size": 1 << 16}, {"engine": "CCU_SCHED", "timeout": 30}:
        comm = new_comm(**options)
        for step in 1, 2:
            check_spare_room(comm, [0, 3, 40], [2, 7, 41], step)
            check_spare_room(comm, [0, 3, 400], [LARGE] * 3, step)
            check_spare_room(comm, [1 << 14, 1 << 18, LARGE], [LARGE, LARGE, LARGE + 1], step)
        check_sum(comm)


def while_rank_0_receives(calls):
    """The others make the calls before the send that rank 0 waits for."""
    for source in range(1, SIZE) if RANK == 0 else ():
        WORLD.Recv(np.empty(1), source)
    calls()
    if RANK != 0:
        WORLD.Send(np.ones(1), 0)


@scenario
def empty_calls_return_at_once():
    comm, nothing = new_comm().Dup(), np.empty(0)

    def calls():
        for _ in range(600):
            comm.Allreduce(MPI.IN_PLACE, nothing)
            comm.Bcast(nothing)
            comm.Alltoall(MPI.IN_PLACE, nothing)
            comm.Allgatherv(MPI.IN_PLACE, [nothing, [0] * SIZE])

    while_rank_0_receives(calls)
    check_sum(comm)


@scenario
def a_rank_that_only_sends_runs_a_thousand_calls_ahead():
    parent = new_comm(algo="mesh")
    for count in 1, 100:
        comm, whole = parent.Dup(), np.empty((SIZE, count), int)

        def calls(comm=comm, whole=whole, count=count, steps=1000):
            for step in range(steps):
                own = np.full(count, step * SIZE + RANK)
                comm.Gather(own, whole) if step % 2 else comm.Gatherv(own, [whole, [count] * SIZE])
                assert RANK != 0 or (step * SIZE + np.arange(SIZE) == whole.T).all()

        while_rank_0_receives(calls)  # As its first calls, and at another point of the window.
        calls(steps=499)
        comm.Barrier()
        while_rank_0_receives(calls)
        check_sum(comm)


@scenario
def calls_just_below_mpis_eager_limit_run_ahead():
    comm, count = new_comm(algo="mesh"), 502 if MPI.get_vendor()[0] == "Open MPI" else 1012

    def calls():
        for step in range(200):
            comm.Bcast(data := np.full(count, step if RANK == 1 else -1), 1)
            assert data[-1] == step

    while_rank_0_receives(calls)


@scenario
def a_failed_communicator_lets_go_of_its_buffers():
    parent, buffers = new_comm(), []
    for _ in range(3):
        comm, data = parent.Dup(), np.ones(100 + RANK)
        buffers.append(weakref.ref(data))
        with pytest.raises(MismatchError):
            comm.Allreduce(MPI.IN_PLACE, data)
        comm.Free()
        check_sum(parent)
    assert buffers[0]() is None


@scenario
def calls_that_ran_ahead_hold_up_no_other_communicator():
    first, second = new_comm(algo="mesh"), new_comm()
    values = np.arange(300 * 50).reshape(300, 50) * (RANK == 1)
    if RANK != 1:
        check_sum(second)
    for row in values:
        first.Bcast(row, 1)
    if RANK == 1:
        check_sum(second)
    assert (values.ravel() == np.arange(values.size)).all()


play(lambda each, _: each())
