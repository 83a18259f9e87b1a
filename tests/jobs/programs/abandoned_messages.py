"""An error ends rank 0's waits for large messages, which rank 1 completes afterwards."""

import collections
import signal

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
LENGTH = 5 << 20  # So large that freeing it unmaps it.
BUFFERS_ANY_SEND = MPI.get_vendor()[0] == "Intel MPI"
seen = {}  # Where the last signal found each frame.


def data():
    return np.arange(LENGTH, dtype=float)


def clearing(method, given, *arguments):
    try:
        method(given, *arguments)
    finally:
        given.clear()


SENDS = (
    lambda: comm.Send(data(), 1),
    lambda: clearing(comm.Ssend, [data(), MPI.DOUBLE], 1),
    lambda: clearing(comm.Send, [data().data, "d"], 1),
    lambda: comm.Sendrecv(data(), 1, recvbuf=np.zeros(1), source=1),
    lambda: comm.Isend(data(), 1).Wait(),
    lambda: comm.Isend(data(), 1).wait(),
    lambda: MPI.Request.Waitall([comm.Isend(data(), 1)]),
    lambda: MPI.Request.Waitany([comm.Isend(data(), 1)]),
    lambda: clearing(MPI.Request.Waitsome, collections.deque([comm.Isend(data(), 1)])),
)
OBJECT_SENDS = (
    lambda: comm.send(data(), 1.0),
    lambda: comm.ssend(data(), dest=np.int64(1)),
    lambda: comm.sendrecv(data(), 1, source=1),
    lambda: comm.isend(data(), 1).wait(),
    lambda: MPI.Request.waitall([comm.isend(data(), 1)]),
)
RECEIVES = (
    lambda: comm.Irecv(np.empty(LENGTH), 1).Wait(),
    lambda: MPI.Request.Waitall([comm.Irecv(np.empty(LENGTH), 1)]),
    lambda: MPI.Request.waitall([comm.irecv(8 * LENGTH, 1)]),
)


class Interruption(Exception):
    pass


def interrupt(_, frame):
    """Only inside the wait. Before it, the rank may still be making its data."""
    if frame.f_code.co_name == "data" or frame.f_lasti != seen.get(frame):
        seen[frame] = frame.f_lasti
    else:
        seen.clear()
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise Interruption


def abandon(wait):
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        wait()
    except Interruption:
        return
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert BUFFERS_ANY_SEND, f"the wait in line {wait.__code__.co_firstlineno} ended by itself"


def receive_array():
    comm.Recv(got := np.zeros(LENGTH), 0)
    return got


signal.signal(signal.SIGALRM, interrupt)
for waits, complete in (
    (SENDS, lambda: np.array_equal(receive_array(), data())),
    (OBJECT_SENDS, lambda: np.array_equal(comm.recv(source=0), data())),
    (RECEIVES, lambda: comm.Send(data(), 0) is None),
):
    for wait in waits:
        if comm.rank == 0:
            abandon(wait)
        bystander = np.zeros(LENGTH)  # It would get the addresses of freed memory.
        comm.Barrier()
        assert comm.rank == 0 or complete()
        comm.Barrier()
        assert not bystander.any()
if comm.rank == 1:
    print("all arrived")
