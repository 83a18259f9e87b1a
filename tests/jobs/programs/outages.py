"""The last rank drops out in the middle of a call, and comes back: `outages.py stop|cut`."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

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


if sys.argv[1] == "cut":
    survive(cut, new_comm(timeout=1))
else:
    survive(stop, new_comm(timeout=1, links="auto", engine="aicpu"))
    survive(stop, new_comm(timeout=1, links="p2p"))
if RANK == 0:
    print("all passed")
