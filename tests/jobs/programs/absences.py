"""On four ranks: ranks that do not come, signals, aborts, and what is left afterwards."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI
from staging import (
    LARGE,
    RANK,
    WORLD,
    check_sum,
    meet,
    new_comm,
    play,
    raises,
    recover,
    scenario,
)

from hccl_mpi import CollectiveTimeout, HcclError, MismatchError
from hccl_mpi.native import entry, lib
from hccl_mpi.runtime.faults import stall_detector


def timed_comm(blocking, of=WORLD, **options):
    """Its first call has been planned, so that no rank is late by accident."""
    comm = new_comm(blocking, of, timeout=1, **options)
    meet()
    return comm


def context_of(comm):
    return lib.hccl_comm_context(comm._session.comm)


def stay_away(comm):
    while comm.status == "ready":
        time.sleep(0.01)


@scenario
def ranks_stuck_in_a_ring_are_not_missing(blocking):
    comm = timed_comm(blocking, algo="ring")
    check_sum(comm, 7)
    values, total = np.ones(LARGE), np.zeros(LARGE)
    if RANK == 2:
        stay_away(comm)
    report = (
        f"in call 2, Allreduce(count={LARGE}, dtype=float64, op=SUM): rank 2 did not come",
        "rank 2: 1 call submitted, none under way; the last: 1: Allreduce(count=7, dtype=int64",
        "ranks 0-1, 3: 2 calls submitted, waiting in call 2",
    )
    with raises(CollectiveTimeout, *report) as caught:
        comm.Allreduce(values, total)
    assert caught.error.missing_ranks == [2]
    assert 0.5 < caught.seconds < 3 or RANK == 2
    with raises(CollectiveTimeout, "suspended until", "rank 2 did not come") as caught:
        comm.Barrier()
    total[:] = -1
    recover(comm)
    assert (total == -1).all()
    comm.Allreduce(values, total)
    assert (total == 4).all()


@scenario
def a_late_reader_never_takes_a_block_that_its_sender_has_got_back(blocking):
    comm, count = timed_comm(blocking), LARGE + 1
    sent, received = np.full((4, count), RANK + 1.0), np.zeros((4, count))
    if RANK == 2:
        stay_away(comm)
    with raises(CollectiveTimeout, "rank 2 did not come"):
        comm.Alltoall(sent, received)
    sent *= -1
    recover(comm)
    assert (received >= 0).all()
    comm.Alltoall(sent, received)
    assert (-1 - np.arange(4) == received.T).all()
    status = lib.hccl_comm_status(comm._session.comm)
    assert status.unsliced_sends >= 3 * comm._session.context.single_copy


@scenario
def ranks_stuck_in_an_earlier_call_are_not_missing(blocking):
    comm = timed_comm(blocking)
    if RANK == 3:
        stay_away(comm)
    with raises(CollectiveTimeout) as caught:
        comm.Gather(np.ones(1), np.empty(4), root=1)
        comm.Barrier()
    assert caught.error.missing_ranks == [3], caught.error
    recover(comm)


def lead_over_absent_ranks(blocking, call):
    """How many calls the root completes alone. Afterwards none of its messages may be left."""
    comm, done = timed_comm(blocking, links="p2p", algo="mesh"), 0
    while RANK != 0 and comm.status == "ready":
        WORLD.Iprobe()  # Else MPI's own buffers would hold the root up.
        time.sleep(0.0002)
    with raises(CollectiveTimeout):
        while done < 5000:
            call(comm, done)
            done += 1
    comm.resume()
    assert not comm._session.family.fabric.data.Iprobe(0)
    comm.Free()
    return WORLD.bcast(done)


@scenario
def a_sender_leads_by_a_bounded_number_of_calls(blocking):
    one, everyones = np.ones(1), np.ones(4)

    def small(comm, _):
        comm.Scatter(everyones, one)

    def with_counts_now_and_then(comm, step):
        comm.Scatterv([everyones, [1] * 4], one) if step % 200 == 51 else small(comm, step)

    def with_3000_bytes(comm, _):
        comm.Bcast(bytearray(3000))

    assert 1000 <= lead_over_absent_ranks(blocking, with_counts_now_and_then) <= 1500
    assert 1000 <= lead_over_absent_ranks(blocking, with_3000_bytes) <= 1500


@scenario
def ranks_stuck_on_another_communicator_are_not_missing(blocking):
    pair = new_comm(blocking, WORLD.Split(RANK // 2))
    comm = timed_comm(blocking)
    if RANK == 3:
        stay_away(comm)
    pair.Barrier()
    with raises(CollectiveTimeout, "rank 2: 0 calls submitted, in a call of another") as caught:
        comm.Barrier()
    assert caught.error.missing_ranks == [3], caught.error


@scenario
def without_a_timeout_ranks_report_and_wait(blocking):
    comm, lines = new_comm(blocking), []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("hccl_mpi").addHandler(handler)
    stall_detector.REPORT_AFTER = 0.4
    meet()
    if RANK == 3:
        for _ in range(3):
            while not WORLD.Iprobe(tag=1):
                time.sleep(0.01)
            WORLD.recv(tag=1)
    else:
        handler.addFilter(lambda _: bool(lines) or WORLD.send(None, 3, tag=1) is None)
    check_sum(comm, 5)
    stall_detector.REPORT_AFTER = 300
    logging.getLogger("hccl_mpi").removeHandler(handler)
    if RANK != 3:
        assert f"rank {RANK} keeps waiting" in lines[0] and "rank 3 did not come" in lines[0], lines


@scenario
def a_signal_handler_that_returns_lets_the_wait_go_on(blocking):
    comm, delays, answered = new_comm(blocking), [], threading.Event()

    def ring_five_times():
        for _ in range(5):
            time.sleep(0.07)
            began = time.monotonic()
            os.kill(os.getpid(), signal.SIGUSR1)
            answered.wait()
            answered.clear()
            delays.append(time.monotonic() - began)
        meet()

    signal.signal(signal.SIGUSR1, lambda *_: answered.set())
    threading.Thread(target=ring_five_times).start() if RANK == 0 else meet()
    check_sum(comm, 5)
    assert RANK != 0 or sorted(delays)[2] < 0.2, delays


@scenario
def a_signal_handler_that_raises_ends_the_call_everywhere(blocking):
    comm = new_comm(blocking)
    if RANK == 3:
        stay_away(comm)
    if RANK == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        values = np.ones(LARGE)
        comm.Allreduce_init(MPI.IN_PLACE, values)  # Planned before the alarm can ring.
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with raises(KeyboardInterrupt):
            comm.Allreduce(MPI.IN_PLACE, values)
    else:
        with raises(HcclError, "rank 0 was interrupted"):
            comm.Allreduce(MPI.IN_PLACE, np.ones(LARGE))
    recover(comm)


@scenario
def another_thread_aborts_and_handlers_run_once(blocking):
    comm, heard = new_comm(blocking), []
    comm.add_abort_handler(lambda error: 1 / 0)
    comm.add_abort_handler(lambda error: (time.sleep(0.05), heard.append(str(error))))
    comm.add_abort_handler(heard.append)
    comm.remove_abort_handler(heard.append)
    with raises(ValueError, "was not added"):
        comm.remove_abort_handler(heard.append)
    for attempt in 1, 2:
        meet()
        if RANK == 1:
            threading.Timer(0.1, comm.abort, ["enough"]).start()
        if RANK == 3:
            stay_away(comm)
        with raises(HcclError, "rank 1 aborted the communicator: enough"):
            check_sum(comm)
        assert heard == ["rank 1 aborted the communicator: enough"] * attempt
        recover(comm)


@scenario
def a_suspended_rank_refuses_calls_and_is_named(blocking):
    comm = new_comm(blocking)
    if RANK == 1:
        comm.suspend()
        plain, values = getattr(comm, "comm", comm), np.ones(1)
        for op in MPI.SUM, MPI.Op.Create(lambda *_: None):
            for call in plain.Allreduce, plain.Iallreduce:
                with raises(HcclError, "suspended until all its ranks call resume()"):
                    call(MPI.IN_PLACE, values, op)
    meet()
    if RANK != 1:
        with raises(HcclError, "rank 1 suspended the communicator before call 1"):
            comm.Barrier()
    recover(comm)


@scenario
def a_rank_frees_the_communicator_early(blocking):
    comm = new_comm(blocking)
    comm.Barrier()
    context = context_of(comm)
    if RANK == 2:
        comm.Free()
    else:
        with raises(MismatchError, "Allreduce on ranks 0-1, 3, none (it ended or freed"):
            check_sum(comm, 3)
        with raises(HcclError, "cannot resume, because rank 2 has ended or freed"):
            comm.resume()
    assert context_of(new_comm()) != context, "stale messages could match"


@scenario
def a_persistent_call_with_device_memory_on_one_rank(_):
    comm, values = new_comm(), np.ones(1)
    on_device = SimpleNamespace(__cuda_array_interface__=values.__array_interface__)
    with raises(MismatchError, "op: SUM on ranks 0-2, any, on device buffers on rank 3"):
        request = comm.Allreduce_init(MPI.IN_PLACE, on_device if RANK == 3 else values)
        request.Start()
        request.Wait()
    recover(comm)


@scenario
def a_rank_that_is_late_for_a_persistent_calls_init(_):
    comm = timed_comm(True)
    if RANK != 3:
        with raises(CollectiveTimeout, "rank 3 did not come"):
            (request := comm.Barrier_init()).Start()
            request.Wait()
    meet()
    comm.resume()
    (request := comm.Barrier_init()).Start()
    request.Wait()


@scenario
def a_nonblocking_call_that_one_rank_hands_to_mpi(_):
    comm, values = new_comm(), np.ones(1)
    on_device = SimpleNamespace(__cuda_array_interface__=values.__array_interface__)
    if RANK == 3:
        request = comm.Iallreduce(MPI.IN_PLACE, on_device)
    with raises(MismatchError, "op: SUM on ranks 0-2, any, on device buffers on rank 3"):
        comm.Barrier() if RANK == 3 else comm.Iallreduce(MPI.IN_PLACE, values).Wait()
    if RANK != 3:  # Only its like can end the call that MPI has.
        request = MPI.Intracomm(comm).Iallreduce(MPI.IN_PLACE, values)
    request.Wait()
    recover(comm)


@scenario
def an_op_that_raises_fails_the_call_everywhere(blocking):
    comm, op = new_comm(blocking), MPI.Op.Create(lambda *_: 1 / 0, commute=True)
    with raises(HcclError, "got an error from the user-defined op"):
        comm.Allreduce(MPI.IN_PLACE, np.ones(3), op)
    recover(comm)
    op.Free()


@scenario
def revoke_ends_a_wait(blocking):
    comm = new_comm(blocking)
    with raises(MPI.Exception, "rank 3 revoked the communicator") as caught:
        if RANK == 3:
            time.sleep(0.1)
            with suppress(NotImplementedError):
                comm.Revoke()
        comm.Barrier()
    # It is ERR_UNKNOWN on an MPI that cannot revoke.
    assert caught.error.Get_error_class() == MPI.Exception(MPI.ERR_REVOKED).Get_error_class()


@scenario
def queued_calls_fail_together_under_mpis_own_waitall(_):
    comm = new_comm()
    buffers = [np.ones(LARGE + (RANK == 3 and step == 1)) for step in range(4)]
    with raises(MPI.Exception):
        MPI.Request.Waitall([comm.Iallreduce(MPI.IN_PLACE, each) for each in buffers])
    with raises(MismatchError, "call 2 (Allreduce): count"):
        comm.Barrier()
    recover(comm)


@scenario
def calls_that_waitall_saw_out_do_not_keep_a_communicator_alive(_):
    before = len(entry.sessions())
    for _ in range(4):
        comm = new_comm()
        time.sleep(0.01 * RANK)
        MPI.Request.Waitall([comm.Ibarrier()])
        comm.Free()
    assert len(entry.sessions()) <= before + 1


@scenario
def threads_launch_while_another_aborts(_):
    comm, errors = new_comm(), []

    def launch_until_it_fails():
        try:
            while True:
                comm.Ibarrier().Wait()
        except HcclError as error:
            errors.append(str(error))

    threads = [threading.Thread(target=launch_until_it_fails) for _ in range(3)]
    for thread in threads:
        thread.start()
    if RANK == 0:
        time.sleep(0.2)
        comm.abort()
    for thread in threads:
        thread.join()
    assert len(errors) == 3 and all("rank 0 aborted" in each for each in errors), errors
    recover(comm)


play(lambda each, blocking: each(blocking))
