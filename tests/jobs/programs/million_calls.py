"""A million calls, some of them nonblocking, must not make the process grow."""

import mmap
from pathlib import Path

import numpy as np
from staging import RANK, SIZE, new_comm

one, other, all_ranks = np.ones(8), np.ones(8), np.ones(8 * SIZE)
comms = new_comm(), new_comm(links="p2p", timeout=60)


def thousand_calls(comm):
    for _ in range(980):
        comm.Bcast(one)  # Its root could run ahead without limit, and pile messages up.
    for _ in range(5):
        comm.Allreduce(one, other)
        comm.Gatherv(one, [all_ranks, [8] * SIZE])
        comm.Iallreduce(one, other).Wait()
        type(request := comm.Iallgather(one, all_ranks)).Waitall([request])


def resident_bytes_after(thousands):
    for number in range(thousands):
        thousand_calls(comms[number % 10 == 0])
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


# MPI's pools grow now and then; a leak grows in every stretch.
growth = np.diff([resident_bytes_after(100) for _ in range(10)])
assert np.median(growth) < 16 << 10 and growth.sum() < 16 << 20, f"rank {RANK} grew by {growth}"
if RANK == 0:
    print("all passed")
