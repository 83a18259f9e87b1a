"""On two ranks: failed communicators that are never resumed or freed leave nothing in MPI."""

import time

import numpy as np
from mpi4py import MPI
from staging import LARGE, RANK, check_sum, new_comm, raises

from hccl_mpi import MismatchError
from hccl_mpi.runtime.fabric import fabrics
from hccl_mpi.runtime.faults import watchdog

parent = new_comm(links="p2p")
for _ in range(5):  # A mismatch takes a while to show, so several are made at once.
    comms = [parent.Dup() for _ in range(20)]
    requests = [
        comm.Iallreduce(MPI.IN_PLACE, np.ones((4, LARGE)[number % 2] + RANK))
        for number, comm in enumerate(comms)
    ]
    for request in requests:
        with raises(MismatchError, "count"):
            request.Wait()
check_sum(parent)
while any(each.data.Iprobe() for each in fabrics):  # What stays runs into the time limit.
    watchdog.attend()
    time.sleep(0.01)
if RANK == 0:
    print("all passed")
