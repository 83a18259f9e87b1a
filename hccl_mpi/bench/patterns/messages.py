"""Point-to-point and one-sided traffic, alone and next to collectives."""

from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, Unavailable, blank, values
from hccl_mpi.bench.plain import is_plain, request_class


def with_request_class(comm: Any) -> tuple[Any, ...]:
    """As a snippet's `setup`."""
    return comm, request_class(plain=is_plain(comm))


def send_across_barrier(place: Position, nbytes: int) -> Snippet:
    """A Send that needs its receiver's help gets it only from inside the Barrier."""
    own, arrived = values(place.rank, nbytes // 8), blank(nbytes // 8)
    peer = place.rank ^ 1 if place.rank ^ 1 < place.size else MPI.PROC_NULL

    def send(comm: Any, _: Any) -> None:
        comm.Send(own, peer)
        comm.Barrier()

    def receive(comm: Any, waits: Any) -> None:
        request = comm.Irecv(arrived, peer)
        comm.Barrier()
        waits.Wait(request)

    step = receive if place.rank % 2 else send
    return Snippet(step, nbytes, [own], [arrived], setup=with_request_class)


def shared_counter(place: Position, _: int) -> Snippet:
    """All others draw a ticket from rank 0, which waits in the Barrier."""
    counter, one, ticket = np.zeros(1, np.int64), np.ones(1, np.int64), blank(1, np.int64)

    def setup(comm: Any) -> tuple[Any, MPI.Win]:
        try:
            return comm, place.keep(MPI.Win.Create(counter, counter.itemsize, comm=comm))
        except MPI.Exception as error:
            raise Unavailable(f"MPI makes no window here ({error})") from None

    def step(comm: Any, window: MPI.Win) -> None:
        if place.rank:
            window.Lock(0, MPI.LOCK_SHARED)
            window.Fetch_and_op(one, ticket, 0)
            window.Unlock(0)
        comm.Barrier()

    expected = np.array([0 if place.rank else place.size - 1], np.int64)
    return Snippet(step, counter.nbytes, received=[counter], expected=[expected], setup=setup)


def batch(place: Position, nbytes: int) -> Snippet:
    own, arrived = values(place.rank, (2, nbytes // 8)), blank((2, nbytes // 8))
    left, right = (place.rank - 1) % place.size, (place.rank + 1) % place.size
    sends, receives = [(own[0], left), (own[1], right)], [(arrived[1], right), (arrived[0], left)]

    def with_requests(comm: Any, waits: Any) -> None:
        requests = [comm.Irecv(buffer, peer) for buffer, peer in receives]
        requests += [comm.Isend(buffer, peer) for buffer, peer in sends]
        waits.Waitall(requests)

    def step(comm: Any, _: Any) -> None:
        comm.batch_send_recv(sends, receives)

    return Snippet(step, nbytes, [own], [arrived], setup=with_request_class, mpi_step=with_requests)


def halo_and_norm(place: Position, width: int) -> Snippet:
    """A solver's iteration on strips of a 2-D grid, without the stencil."""
    strip, norm, total = values(place.rank, (34, width)), blank(1), blank(1)
    up = place.rank - 1 if place.rank else MPI.PROC_NULL
    down = place.rank + 1 if place.rank + 1 < place.size else MPI.PROC_NULL
    inner = strip[1:-1].ravel()

    def step(comm: Any) -> None:
        comm.Sendrecv(strip[1], up, recvbuf=strip[-1], source=down)
        comm.Sendrecv(strip[-2], down, recvbuf=strip[0], source=up)
        norm[0] = np.einsum("i,i", inner, inner)  # `dot` might start the threads of BLAS.
        comm.Allreduce(norm, total)

    return Snippet(step, strip[0].nbytes, [strip], [strip, total])


PATTERNS = (
    Pattern("Send", "Irecv, Barrier", send_across_barrier, (1024, 1 << 20), fewest_ranks=2),
    Pattern("Fetch_and_op", "Lock, Unlock, Barrier", shared_counter, fewest_ranks=2),
    Pattern("batch_send_recv", "ring", batch, (64, 1 << 20)),
    Pattern("Sendrecv, Allreduce", "halo and norm", halo_and_norm, (64, 8192)),
)
