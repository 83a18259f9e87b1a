"""Exchanges small objects during set-up. mpi4py's own allgather needs COMM_SELF, which a program
that uses only sessions lacks, and it duplicates the communicator."""

import pickle
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")


def allgather(comm: "MPI.Intracomm", own: T) -> list[T]:
    data, lengths = pickle.dumps(own), np.empty(comm.Get_size(), np.int64)
    comm.Allgather(np.array(len(data), np.int64), lengths)
    joined = memoryview(bytearray(lengths.sum()))
    comm.Allgatherv(data, [joined, lengths.tolist()])
    bounds = pairwise(accumulate(lengths.tolist(), initial=0))
    return [pickle.loads(joined[start:stop]) for start, stop in bounds]
