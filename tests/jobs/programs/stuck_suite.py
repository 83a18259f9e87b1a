"""A pytest suite for 3 ranks. Select the earlier tests and one other, which ends the job."""

import ctypes

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
WITH_GIL = ctypes.PyDLL(MPI.__file__)


def fail_on_rank_1():
    assert WORLD.rank != 1, "boom"


def test_earlier_pass(hccl_comm):
    assert hccl_comm.allreduce(1) == 3


def test_earlier_failure(hccl_comm):
    assert hccl_comm.rank != 2, "bang"


def test_fence(hccl_comm):
    window = MPI.Win.Allocate(8, comm=WORLD)
    WORLD.Split() if WORLD.rank else window.Fence()


def test_compiled_dup():
    fail_on_rank_1()
    WITH_GIL.MPI_Comm_dup(ctypes.c_void_p(WORLD.handle), ctypes.byref(ctypes.c_void_p()))


def test_compiled_probe():
    fail_on_rank_1()
    WITH_GIL.MPI_Probe(1, 0, ctypes.c_void_p(WORLD.handle), (ctypes.c_long * 8)())


def test_compiled_sleep(hccl_comm):
    fail_on_rank_1()
    WITH_GIL.sleep(100)


def test_lone_ibarrier(hccl_comm):
    fail_on_rank_1()
    WORLD.Ibarrier().Wait()
