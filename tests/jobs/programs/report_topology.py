"""An MPI program that prints what discovery finds, on a cluster with two hosts to a switch."""

import json
import os
import socket

from mpi4py import MPI

from hccl_mpi.topology.discovery import discover


class Overriding(MPI.Intracomm):
    allgather = Split_type = None


name = socket.gethostname()
os.environ["SLURM_TOPOLOGY_ADDR"] = f"spine.leaf{(int(name.removeprefix('host')) - 1) // 2}.{name}"
world = MPI.COMM_WORLD
topology = discover(Overriding(world))
backwards = world.Split(world.rank % 2, key=-world.rank)
assert discover(backwards) == topology.subset(backwards.allgather(world.rank))
assert set(world.allgather(topology.digest)) == {topology.digest}
if world.rank == 0:
    print(json.dumps({"hosts": topology.hosts, "pods": topology.pod_hosts}))
