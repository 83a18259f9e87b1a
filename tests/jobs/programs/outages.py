"""The last rank drops out in the middle of a call, and comes back: `outages.py stop|cut`."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from logging.handlers import BufferingHandler

import numpy as np
from staging import RANK, SIZE, WORLD, check_sum, meet, new_comm, raises

from hccl_mpi import CollectiveTimeout

VICTIM = SIZE - 1
PIDS = WORLD.allgather(os.getpid())


def stop(broken):
    if RANK == 0:
        os.kill(PIDS[VICTIM], signal.SIGSTOP if broken else signal.SIGCONT)


def cut(broken):
    """On hosts 1 and 2 of ci/cluster. A wrong hardware address loses packets without a word."""
    assert socket.gethostname() == f"host{RANK + 1}", "this is only for ci/cluster 1,1"
    if RANK == 0:
        change = ["replace", "lladdr", "02:00:00:00:00:01"] if broken else ["delete"]
        subprocess.run(["ip", "neigh", *change, "10.77.0.2", "dev", "eth0"], check=True)


def survive(outage, comm):
    count = 1 << 20
    own, everything = np.full(count, RANK + 1.0), np.empty((SIZE, count))
    comm.Allgather(own, everything)
    meet()
    threading.Timer(0.1, outage, [True]).start()
    with raises(CollectiveTimeout) as caught:
        while True:
            comm.Allgather(own, everything)
            assert (np.arange(SIZE) + 1 == everything[:, ::1000].T).all()
    if RANK != VICTIM:
        assert caught.error.missing_ranks == [VICTIM], caught.error
    own[:] = everything[:] = -1
    time.sleep(0.2)
    outage(False)
    comm.resume()
    assert (everything == -1).all(), "something wrote to the buffer after the error"
    check_sum(comm)


def reach_a_stopped_rank(comm):
    """Where MPI reaches the memory without its owner, the get just works."""
    with comm.one_sided() as service:
        remote = service.register(np.full(1 << 20, 7.0)).exchange(range(SIZE))[VICTIM]
        meet()
        if RANK == 0:
            stop(True)
            time.sleep(0.05)
            try:
                remote.get([(found := np.zeros(1 << 20), 0)])
                assert (found == 7).all()
            except CollectiveTimeout as error:
                assert error.missing_ranks == [VICTIM] and "in get for rank" in str(error)
                assert not found.any()
            stop(False)
        meet()
        comm.resume()
        remote.get([(found := np.zeros(3), 0)])
        assert (found == 7).all()
    if RANK != VICTIM:
        with raises(CollectiveTimeout, f"rank {VICTIM} did not come"):
            comm.one_sided()
    meet()
    comm.resume()


def go_on_by_itself(outage, level):
    """The outage is five times as long as the timeout. Retries of another level do not help."""
    os.environ["HCCL_OP_RETRY_PARAMS"] = "MaxCnt:10, HoldTime:300, IntervalTime:200"
    os.environ["HCCL_OP_RETRY_ENABLE"] = f"L{level}:1"
    comm = new_comm(timeout=0.3)
    logging.getLogger("hccl_mpi").addHandler(log := BufferingHandler(100))
    check_sum(comm)
    meet()
    if RANK != 0:
        time.sleep(0.2)
    outage(True)
    threading.Timer(1.5, outage, [False]).start()
    check_sum(comm)
    assert RANK or "retry 1 of 10: rank" in log.buffer[0].getMessage()
    os.environ["HCCL_OP_RETRY_ENABLE"] = f"L{level}:0, L2:1"
    other = new_comm(timeout=0.3)
    if RANK != VICTIM:
        with raises(CollectiveTimeout):
            other.Barrier()
    meet()
    other.resume()
    del os.environ["HCCL_OP_RETRY_ENABLE"]


if sys.argv[1] == "cut":
    survive(cut, new_comm(timeout=1))
    go_on_by_itself(cut, 1)
else:
    go_on_by_itself(stop, 0)
    survive(stop, new_comm(timeout=1, links="auto", engine="aicpu"))
    survive(stop, new_comm(timeout=1, links="p2p"))
    reach_a_stopped_rank(new_comm(timeout=0.5))
if RANK == 0:
    print("all passed")
