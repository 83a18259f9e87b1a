"""A pytest suite for 3 ranks. After each failure, `nothing_is_left` looks for what it has left."""

import threading
import time

import numpy as np
import pytest
from mpi4py import MPI

import hccl_mpi

LARGE = 1 << 20
STANDING_TAG = 99


@pytest.fixture(scope="module")
def other():
    return MPI.COMM_WORLD.Dup()


@pytest.fixture(scope="module")
def standing_receive():
    comm, data = MPI.COMM_WORLD.Dup(), np.zeros(1)
    return comm, comm.Irecv(data, (comm.rank - 1) % 3, STANDING_TAG), data


@pytest.fixture(scope="module")
def persistent(other):
    data = np.zeros(1)
    return other.Recv_init(data, (other.rank - 1) % 3, 5), data


@pytest.fixture(autouse=True)
def nothing_is_left(hccl_comm, other, standing_receive):
    yield
    for comm in MPI.COMM_WORLD, other, hccl_comm:
        comm.send("fresh", (comm.rank + 1) % 3)
        assert comm.recv() == "fresh"
        assert not comm.Iprobe()
        assert comm.allreduce(1) == 3


WAITS = {
    "Recv": lambda comm: comm.Recv(np.empty(4), 1),
    "recv": lambda comm: comm.recv(source=1),
    "Probe": lambda comm: comm.Probe(1),
    "Send": lambda comm: comm.Send(np.ones(LARGE), 1),
    "send": lambda comm: comm.send(np.ones(LARGE), 1),
    "Sendrecv": lambda comm: comm.Sendrecv(np.ones(LARGE), 1, 0, np.empty(LARGE), 1),
    "Waitall": lambda comm: MPI.Request.Waitall(
        [comm.Irecv(np.empty(LARGE), 1), comm.Isend(np.ones(LARGE), 1)]
    ),
}


@pytest.mark.parametrize("wait", WAITS)
def test_boom_before(wait):
    assert MPI.COMM_WORLD.rank != 1, "boom"
    WAITS[wait](MPI.COMM_WORLD)


def test_boom_with_dropped_requests(other, hccl_comm):
    for comm in other, hccl_comm:
        comm.send("stale", 0, tag=1)
        comm.isend(np.ones(LARGE), 2, tag=1)
        comm.Irecv(np.empty(LARGE), tag=0)
        comm.irecv(tag=0)
    assert other.rank != 0, "boom"


def test_boom_on_a_communicator_that_is_freed(other):
    comm = other.Dup()
    try:
        assert comm.rank != 1, "boom"
        comm.send("stale", 1)
        comm.recv(source=1)
    finally:
        comm.free()


def test_boom_with_a_started_request(persistent):
    persistent[0].Start()
    assert MPI.COMM_WORLD.rank != 2, "boom"
    persistent[0].Wait()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_boom_with_a_thread_left_waiting(other):
    threading.Thread(target=other.recv, daemon=True).start()
    assert other.rank != 2, "boom"


def test_deadlock_with_a_finished_rank(hccl_comm):
    if hccl_comm.rank == 1:
        hccl_comm.recv(source=0)
    elif hccl_comm.rank == 2:
        hccl_comm.barrier()


def test_passes_expecting_a_deadlock(hccl_comm, other):
    with pytest.raises(hccl_mpi.DeadlockError):
        hccl_comm.barrier() if other.rank else other.Ssend(np.ones(LARGE), 1)


@pytest.mark.xfail(raises=ZeroDivisionError)
def test_xfails(other):
    other.recv(source=0) if other.rank else 1 / 0


def test_skips_on_one_rank(other):
    if other.rank == 0:
        pytest.skip()


def test_passes_with_the_fixtures_requests(other, standing_receive, persistent):
    comm, request, data = standing_receive
    persistent[0].Start()
    time.sleep(0.5 * comm.rank)
    comm.Send(np.ones(1), (comm.rank + 1) % 3, STANDING_TAG)
    other.Send(np.ones(1), (comm.rank + 1) % 3, 5)
    MPI.Request.Waitall([request, persistent[0]])
    assert data[0] == persistent[1][0] == 1
