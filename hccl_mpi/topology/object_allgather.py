"""Exchanges small objects during set-up. mpi4py's own allgather needs COMM_SELF, which a program
that uses only sessions lacks, and it duplicates the communicator."""

import pickle
from array import array
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")


def allgather(comm: "MPI.Intracomm", own: T) -> list[T]:
    data, lengths = pickle.dumps(own), array("q", [0]) * comm.Get_size()
    comm.Allgather(array("q", [len(data)]), lengths)
    joined = memoryview(bytearray(sum(lengths)))
    comm.Allgatherv(data, [joined, lengths.tolist()])
    bounds = pairwise(accumulate(lengths, initial=0))
    return [pickle.loads(joined[start:stop]) for start, stop in bounds]
