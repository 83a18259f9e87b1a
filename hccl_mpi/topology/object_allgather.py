"""Exchanges small objects during set-up. mpi4py's own allgather needs COMM_SELF, which a program
that uses only sessions lacks, and it duplicates the communicator."""

import pickle
from array import array
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")
_TAG = 32767  # The highest that every MPI has.


def allgather(comm: "MPI.Intracomm", own: T) -> list[T]:
    data, lengths = pickle.dumps(own), array("q", [0]) * comm.Get_size()
    comm.Allgather(array("q", [len(data)]), lengths)
    joined = memoryview(bytearray(sum(lengths)))
    comm.Allgatherv(data, [joined, lengths.tolist()])
    bounds = pairwise(accumulate(lengths, initial=0))
    return [pickle.loads(joined[start:stop]) for start, stop in bounds]


def allgather_in_rounds(comm: "MPI.Intracomm", own: T) -> list[T]:
    """The same, on a communicator with no other traffic. By Bruck's algorithm each rank sends
    ceil(log2 n) messages, whereas MPIs go round a ring once there is much to gather."""
    from mpi4py import MPI

    rank, size, status = comm.Get_rank(), comm.Get_size(), MPI.Status()
    known = [pickle.dumps(own)]  # Of this rank and the next ones, in a circle.
    while (distance := len(known)) < size:
        sent, source = pickle.dumps(known[: size - distance]), (rank + distance) % size
        request = comm.Isend(sent, (rank - distance) % size, _TAG)
        comm.Probe(source, _TAG, status)
        comm.Recv(received := bytearray(status.Get_count(MPI.BYTE)), source, _TAG)
        request.Wait()
        known += pickle.loads(received)
    return list(map(pickle.loads, known[size - rank :] + known[: size - rank]))
