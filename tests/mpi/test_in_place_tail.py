import numpy as np
import pytest
from mpi4py import MPI

import hccl_mpi


@pytest.mark.mpi
def test_in_place_reduce_scatter_changes_only_the_front():
    comm = hccl_mpi.Comm(MPI.COMM_WORLD)
    counts = [1 + 3 * rank for rank in range(comm.size)]
    start, count = sum(counts[: comm.rank]), counts[comm.rank]
    for _ in "checked", "fast":
        values = np.arange(sum(counts))
        expected = np.concatenate([values[start : start + count] * comm.size, values[count:]])
        comm.Reduce_scatter(MPI.IN_PLACE, values, counts)
        np.testing.assert_array_equal(values, expected)
