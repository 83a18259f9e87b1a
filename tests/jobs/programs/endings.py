"""Jobs that end badly, one a run: `python endings.py NAME FILE`."""

import os
import signal
import sys
import threading
import time

import mpi4py
import numpy as np

if sys.argv[1] == "funneled":
    mpi4py.rc.thread_level = "funneled"

from mpi4py import MPI
from staging import LARGE, RANK, SIZE, WORLD, check_sum, meet, new_comm, raises, recover

from hccl_mpi import CollectiveTimeout, Comm, HcclError, MismatchError
from hccl_mpi.runtime import bootstrap, finalize

LAST = RANK == SIZE - 1


def record(text):
    """For a job that is aborted, since mpiexec may then drop its output."""
    with open(sys.argv[2], "a") as file:
        print(text, file=file)


def mismatch(comm):
    comm.Allreduce(MPI.IN_PLACE, np.ones(LARGE + LAST))


def uncaught():
    try:
        mismatch(new_comm())
    except MismatchError as error:
        record(f"MismatchError: {error}")
        raise


def caught():
    with raises(MismatchError):
        mismatch(new_comm(links="p2p"))


def caught_and_kept_as_pytest_does():
    finalize.SECONDS_AFTER_UNCAUGHT_ERROR = 0.2
    try:
        mismatch(new_comm())
    except MismatchError as error:
        sys.last_value, sys.last_traceback = error, error.__traceback__
    time.sleep(LAST)


def finalized():
    caught()
    MPI.Finalize()


def early_exit():
    comm = new_comm()
    if not LAST:
        with raises(MismatchError, f"(it ended or freed the communicator) on rank {SIZE - 1}"):
            check_sum(comm)


def calls_left_in_flight():
    global kept
    kept = new_comm()
    for _ in range(3):
        kept.Iallreduce(MPI.IN_PLACE, np.ones(LARGE))


def uncaught_while_another_is_in_mpi():
    finalize.SECONDS_AFTER_UNCAUGHT_ERROR = 0.5
    comm = new_comm()
    comm.Bcast(np.ones(1 + LAST))
    while not WORLD.Iprobe(tag=1):
        time.sleep(0.05)


def timeout_with_a_rank_that_never_ends():
    finalize.SECONDS_AFTER_TIMEOUT = 0.5
    comm = new_comm(timeout=0.3)
    time.sleep(600 * LAST)
    with raises(CollectiveTimeout) as timed_out:
        comm.Barrier()
    record(timed_out.error)


def all_are_root_in_the_last_call():
    global kept
    kept = new_comm()
    kept.Bcast(np.ones(4), root=RANK)


def all_are_root_and_then_free():
    comm = new_comm()
    comm.Scatter(np.ones(SIZE), np.ones(1), root=RANK)
    comm.Free()


def killed():
    def kill():
        record(f"rank {RANK} is killed in a call")
        os.kill(os.getpid(), signal.SIGKILL)

    comm = new_comm()
    check_sum(comm)
    if LAST:
        threading.Timer(0.05, kill).start()
    while True:
        check_sum(comm)


def funneled():
    """Without a watchdog thread, only the ranks that are in a call answer."""
    comm = new_comm(timeout=1)
    with raises(MismatchError, f"{LARGE + 1} on rank {SIZE - 1}"):
        mismatch(comm)
    recover(comm)
    if not LAST:
        with raises(CollectiveTimeout, f"rank {SIZE - 1} did not answer") as timed_out:
            check_sum(comm)
        assert timed_out.error.missing_ranks == [SIZE - 1]
    meet()
    comm.resume()
    if RANK == 0:
        threading.Timer(0.1, comm.abort).start()
    if not LAST:
        with raises(HcclError, "rank 0 aborted"):
            comm.Barrier()
    meet()
    comm.resume()
    check_sum(comm)


def settings():
    """Set-up refuses differences, and leaves nothing behind; checks can be turned off."""
    there = f"on rank {SIZE - 1}"
    with raises(MismatchError, "links: auto on ranks 0-1, p2p on rank 2"):
        Comm(WORLD, links="p2p" if LAST else "auto")
    with raises(ValueError, "timeout is -1", there):
        Comm(WORLD, timeout=-1 if LAST else 1)
    for owner, name, value in (bootstrap, "VERSION", "0.0"), (sys, "byteorder", "big"):
        usual = getattr(owner, name)
        setattr(owner, name, value if LAST else usual)
        with raises(MismatchError, f"{usual} on ranks 0-1, {value} {there}"):
            Comm(WORLD)
        setattr(owner, name, usual)
    os.environ["HCCL_DFS_CONFIG"] = "inconsistent_check:off"
    for links in "auto", "p2p":
        values = np.full(1, RANK == 0, np.int32 if LAST else np.float32)
        new_comm(links=links).Bcast(values)
        assert values[0] == (1065353216 if LAST else 1)


globals()[sys.argv[1]]()
