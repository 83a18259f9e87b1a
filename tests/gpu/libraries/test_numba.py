"""Numba's own arrays and streams. They need only the driver, so the stand-in runs them too."""

import numpy as np
import pytest
from gpu_arrays import LEGACY_STREAM, Stream
from gpu_cases import NEXT, PREVIOUS, RANK, SIZE, comm_with, no_wait_for_all_streams
from mpi4py import MPI
from numba import cuda

cuda.select_device(DEVICE := RANK % len(cuda.gpus))
TOTAL = sum(range(SIZE))


class Busy:
    """Makes arrays whose values arrive only when their stream has caught up."""

    def __init__(self, allocate, stream):
        self.allocate, self.stream, self.sources = allocate, stream, []

    def __call__(self, values):
        array = self.allocate(values.shape, values.dtype, stream=self.stream)
        self.sources.append(source := cuda.to_device(values))
        cuda.synchronize()
        interface = array.__cuda_array_interface__
        stream = Stream(DEVICE, interface["stream"] or LEGACY_STREAM)
        stream.delay(0.02)
        stream.copy(interface["data"][0], source.__cuda_array_interface__["data"][0], values.nbytes)
        return array


@pytest.fixture(params=["device_array", "managed_array", "mapped_array"])
def allocate(request):
    return getattr(cuda, request.param)


@pytest.fixture(params=["default stream", "own stream"])
def late(request, allocate):
    yield Busy(allocate, cuda.stream() if request.param == "own stream" else 0)
    cuda.synchronize()


def on_host(array):
    return np.array(array) if isinstance(array, np.ndarray) else array.copy_to_host()


@pytest.mark.parametrize(("path", "length"), [("staged", 5), ("direct", 1 << 17)])
def test_a_collective(late, path, length):
    comm, values = comm_with(gpu_path=path), late(np.arange(length) + RANK)
    before = comm.stats().direct_gpu_calls
    with no_wait_for_all_streams():
        comm.Allreduce(MPI.IN_PLACE, values)
    np.testing.assert_array_equal(on_host(values), SIZE * np.arange(length) + TOTAL)
    assert comm.stats().direct_gpu_calls == before + (path == "direct")


def test_rows_travel_as_messages(late):
    grid = late(np.full((3, 4), RANK))
    with no_wait_for_all_streams():
        comm_with().Sendrecv(grid[0], NEXT, recvbuf=grid[2], source=PREVIOUS)
    np.testing.assert_array_equal(on_host(grid), [[RANK] * 4, [RANK] * 4, [PREVIOUS] * 4])


def test_a_column_takes_part_in_a_collective(late):
    grid = late(np.full((3, 4), RANK))
    comm_with().Iallreduce(MPI.IN_PLACE, grid[:, 1]).Wait()
    np.testing.assert_array_equal(on_host(grid), [[RANK, TOTAL, RANK, RANK]] * 3)


def test_a_datatype_must_stay_inside_the_array(late):
    column = MPI.INT64_T.Create_vector(3, 1, 4).Commit()
    line = late(np.full(12, RANK))
    comm_with().Bcast([line[3:4], 1, column])
    np.testing.assert_array_equal(on_host(line), [RANK, RANK, RANK, 0] * 3)
    with pytest.raises(ValueError, match="too small"):
        comm_with().Bcast([line[4:], 1, column])
    column.Free()
