import numpy as np
import pytest
from mpi4py import MPI

import hccl_mpi

BUFFER_SIZE = 32 << 10


@pytest.mark.mpi
@pytest.mark.parametrize("step", [3, 700])
def test_in_place_reduce_scatter_changes_only_the_front_and_keeps_to_its_scratch(step):
    comm = hccl_mpi.Comm(MPI.COMM_WORLD, buffer_size=BUFFER_SIZE)
    counts = [1 + step * (rank % 3) for rank in range(comm.size)]
    start, count = sum(counts[: comm.rank]), counts[comm.rank]
    for _ in "checked", "fast":
        values = np.arange(sum(counts))
        expected = np.concatenate([values[start : start + count] * comm.size, values[count:]])
        comm.Reduce_scatter(MPI.IN_PLACE, values, counts)
        np.testing.assert_array_equal(values, expected)
    assert comm.stats().scratch_bytes <= BUFFER_SIZE
