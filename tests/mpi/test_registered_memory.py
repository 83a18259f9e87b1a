"""`comm.empty` and `comm.register`."""

import gc
import mmap
import re
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from cases import LAST, METHODS, RANK, RANKS, SHARES_MEMORY, SIZE, Case, comm_with, registered
from mpi4py import MPI

import hccl_mpi

pytestmark = pytest.mark.mpi
needs_shared_memory = pytest.mark.skipif(not SHARES_MEMORY, reason="needs shared memory")

TOTAL = sum(RANKS)


def resident_shared_bytes():
    return int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@contextmanager
def files_of_last_rank_limited_to(nbytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if RANK == LAST:
        resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "arguments", [(5,), ((2, 3), "i2"), ((), bool), ((0, 4), "c8"), ([RANK], "i4,f8")]
)
def test_it_is_like_numpys(arguments):
    ours, numpys = comm_with().empty(*arguments), np.empty(*arguments)
    assert (type(ours), ours.shape, ours.dtype) == (np.ndarray, numpys.shape, numpys.dtype)
    assert ours.flags.c_contiguous and ours.flags.writeable and ours.flags.aligned


@pytest.mark.parametrize("users", [RANKS, RANKS[::2]], ids=["all ranks", "some ranks"])
def test_every_collective_on_views(users):
    comm, count = comm_with(), 80_003 // SIZE
    empty = registered(comm, 20 << 20)
    for method in METHODS:
        in_place = METHODS.index(method) % 2 == (users is RANKS)
        Case(method, count, LAST, in_place, empty=empty if RANK in users else np.empty).run(comm)


def test_the_first_array_may_be_made_while_calls_are_in_flight():
    comm, cases = comm_with().Dup(), [Case("Allgather", 4096) for _ in range(5)]
    stream = comm.stream(independent=True)
    if RANK:
        comm.empty(10)
    for case in cases[:-1]:
        stream.Allgather(*case.arguments)
    if not RANK:  # It has sent ahead by now.
        comm.empty(10)
    stream.Allgather(*cases[-1].arguments)
    stream.synchronize()
    for case in cases:
        case.check()
    comm.Free()


def test_an_array_of_another_communicator():
    Case("Allreduce", 50_000, empty=registered(comm_with())).run(comm_with(engine="aicpu"))


def test_a_view_keeps_its_memory_and_outlives_the_communicator():
    comm = hccl_mpi.Comm(MPI.COMM_WORLD.Dup())
    view = comm.empty(100_000)[50_000:]
    view[:] = RANK
    comm.empty(100_000)[:] = -1
    comm.Allreduce(MPI.IN_PLACE, view)
    comm.Free()
    del comm
    gc.collect()
    comm_with().Allreduce(MPI.IN_PLACE, view)
    assert (view == TOTAL * SIZE).all()


def test_arrays_may_end_at_different_times_on_each_rank():
    comm, kept = comm_with(), []
    for step in range(6):
        values = comm.empty(30_000 + step)
        values[:] = RANK + step
        comm.Allreduce(MPI.IN_PLACE, values, MPI.MAX)
        if step % 3 == RANK % 3:
            kept.append((step, values))
    for step, values in kept:
        assert (values == LAST + step).all()


@needs_shared_memory
def test_memory_is_released_with_the_last_view():
    comm, nbytes = comm_with(), 16 << 20
    comm.Allreduce(MPI.IN_PLACE, np.zeros(nbytes, "u1"))  # It touches the rings.
    before = resident_shared_bytes()
    values = comm.empty(nbytes, "u1")
    values[:] = 1
    comm.Allreduce(MPI.IN_PLACE, values)
    # The neighbours' arrays count too, since this rank has read them where they are.
    assert resident_shared_bytes() > before + nbytes * 1.25
    comm.Barrier()
    del values
    comm.Barrier()
    assert resident_shared_bytes() < before + nbytes * 0.25


@needs_shared_memory
def test_one_rank_without_room_gets_plain_memory(caplog):
    comm = comm_with()
    with files_of_last_rank_limited_to(1 << 18):
        empty = registered(comm)
    assert ("falls back on plain memory" in caplog.text) == (RANK == LAST)
    Case("Allreduce", 50_000, empty=empty).run(comm)


def test_register_leaves_the_programs_pages_alone():
    comm, pages = comm_with(), mmap.mmap(-1, 2_400_000, mmap.MAP_PRIVATE)
    array = np.frombuffer(pages)
    array[:] = RANK + 1
    assert comm.register(array) is array
    comm.Allreduce(MPI.IN_PLACE, array)
    assert (array == TOTAL + SIZE).all()
    pages.madvise(mmap.MADV_DONTNEED)  # As allocators do. Only private pages then read as zero.
    assert not array.any()
    with pytest.raises(TypeError, match="expected a NumPy array"):
        comm.register([1.0])
