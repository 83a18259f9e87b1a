"""Prints the bytes that leave all hosts in one 4 MiB call, as multiples of the lower bound.

Run it on hosts that are otherwise quiet:  ci/cluster 3,2,1 python ci/network_bytes.py
"""

import argparse
from pathlib import Path

import numpy as np
from mpi4py import MPI

import hccl_mpi

VECTOR_BYTES = 4 << 20
# Vectors that must cross the network for each host beyond the first.
BOUNDS = {"Allreduce": 2, "Bcast": 1, "Allgather": 1, "Reduce_scatter_block": 1}

world = MPI.COMM_WORLD
hosts = world.allgather(MPI.Get_processor_name())
leaders = sorted({hosts.index(host) for host in hosts})


def sent_by_hosts(interface):
    """Each host's counter, headers and acknowledgements included, once all ranks are here."""
    world.Barrier()
    lines = (line.partition(":") for line in Path("/proc/net/dev").read_text().splitlines())
    sent = {name.strip(): counters for name, _, counters in lines}[interface].split()[8]
    return np.array(world.allgather(int(sent)))[leaders]


def bytes_sent(call, interface="eth0"):
    before = sent_by_hosts(interface)
    call()
    return sent_by_hosts(interface) - before


def ratios(comm, interface="eth0"):
    block = np.ones(VECTOR_BYTES // 4 // world.size, np.float32)
    vector = np.tile(block, world.size)
    calls = {
        "Allreduce": lambda: comm.Allreduce(vector, np.empty_like(vector)),
        "Bcast": lambda: comm.Bcast(vector),
        "Allgather": lambda: comm.Allgather(block, vector),
        "Reduce_scatter_block": lambda: comm.Reduce_scatter_block(vector, block.copy()),
    }
    once = vector.nbytes * (len(leaders) - 1)
    return {
        name: bytes_sent(call, interface).sum() / (BOUNDS[name] * once)
        for name, call in calls.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interface", default="eth0")
    interface = parser.parse_args().interface
    if len(leaders) < 2:
        parser.error("all ranks are on one host, expected two or more")
    ours, theirs = ratios(hccl_mpi.COMM_WORLD, interface), ratios(world, interface)
    if world.rank == 0:
        vendor, version = MPI.get_vendor()
        print(f"ranks on {' '.join(hosts)}; {vendor} {'.'.join(map(str, version))}")
        print(f"{'':<22}{'bound, MiB':>12}{'hccl_mpi':>10}{'MPI':>8}")
        for name, vectors in BOUNDS.items():
            bound = vectors * (len(leaders) - 1) * VECTOR_BYTES >> 20
            print(f"{name:<22}{bound:>12}{ours[name]:>10.2f}{theirs[name]:>8.2f}")


if __name__ == "__main__":
    main()
