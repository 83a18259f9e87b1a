"""On three ranks: programs that run on MPI, and that meet the engine's limits."""

import ctypes
import platform
import time

import numpy as np
from mpi4py import MPI
from staging import RANK, SIZE, meet, new_comm, play, scenario

HAS_THREADS = MPI.Query_thread() == MPI.THREAD_MULTIPLE


@scenario
def five_thousand_persistent_collectives():
    if not HAS_THREADS:
        return
    comm, totals = new_comm(links="p2p"), np.zeros((5000, 1), int)
    requests = [comm.Allreduce_init(np.full(1, n + RANK), each) for n, each in enumerate(totals)]
    for request in requests:
        request.Start()
        request.Wait()
    assert (totals[:, 0] == np.arange(5000) * SIZE + sum(range(SIZE))).all()
    for request in requests:
        request.Free()


def enter_float_mode(x87_bits, sse_bits):
    """Returns what leaves it."""
    libm, before = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    changed = (ctypes.c_uint32 * 8)(before[0] | x87_bits, *before[1:7], before[7] | sse_bits)
    libm.fesetenv(changed)
    return lambda: libm.fesetenv(before)


@scenario
def the_background_thread_rounds_as_the_caller_does():
    if not HAS_THREADS or platform.machine() != "x86_64":
        return
    comm = new_comm(algo="mesh")
    comm.Ibarrier().Wait()  # A thread starts in its maker's mode.
    upward, flush_to_zero, default = (0x800, 0x4000), (0, 0x8000), (0, 0)
    tiny = np.finfo("f8").tiny
    for mode, terms in (
        (upward, np.array([1, 1e-30, 0], "f8")),
        (upward, np.array([1, 1e-30, 0], "g")),
        (flush_to_zero, np.array([1.5 * tiny, -tiny, 0])),
        (default, np.array([1, 1e-30, 0])),
    ):
        for count in 3, 30_000:
            values, total = np.full(count, terms[RANK]), np.empty(count, terms.dtype)
            meet()
            time.sleep(0.01 * (RANK != 0))
            leave = enter_float_mode(*mode)
            expected = terms[0] + terms[1]
            request = comm.Iallreduce(values, total)
            leave()
            time.sleep(0.04 * (RANK == 0))
            request.Wait()
            assert (total == expected).all()
            assert (expected == terms[0] + terms[1]) == (mode is default)


play(lambda each, _: each())
