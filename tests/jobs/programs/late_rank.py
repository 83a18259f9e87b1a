"""Rank 2 sleeps before each step of each pattern that is named, or of all."""

import sys
import tempfile
import threading
import time

import numpy as np
from mpi4py import MPI

LATE_RANK, STEPS, DELAY = 2, 4, 0.025

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size
sent, received, other = np.ones(64), np.ones(64), np.ones(64)
large, blocks = np.ones(1 << 16), np.ones((size, 64))
patterns = {}


def pattern(function):
    patterns[function.__name__] = function


def steps():
    for _ in range(STEPS):
        time.sleep(DELAY * (rank == LATE_RANK))
        yield


def start_halos():
    receives = [world.Irecv(received, left), world.Irecv(other, right)]
    return [*receives, world.Isend(sent, right), world.Isend(sent, left)]


@pattern
def sendrecv():
    for _ in steps():
        world.Sendrecv(sent, right, recvbuf=received, source=left)
        world.Allreduce(sent, received)


@pattern
def waitall():
    for _ in steps():
        MPI.Request.Waitall(start_halos())


@pattern
def waitany():
    for _ in steps():
        requests = start_halos()
        while MPI.Request.Waitany(requests) != MPI.UNDEFINED:
            pass


@pattern
def waitsome():
    for _ in steps():
        requests = [world.Isend(sent, right), world.Irecv(received, MPI.ANY_SOURCE)]
        while MPI.Request.Waitsome(requests) is not None:
            pass


@pattern
def any_source():
    for _ in steps():
        if rank:
            world.Send(sent, 0)
        for _ in range(0 if rank else size - 1):
            world.Recv(received, MPI.ANY_SOURCE)


@pattern
def late_receiver():
    for _ in steps():
        if rank == 0:
            world.Ssend(large, LATE_RANK)
        elif rank == LATE_RANK:
            world.Recv(large, 0)


@pattern
def probe():
    for _ in steps():
        request = world.Isend(sent, right)
        world.Mprobe(left).Recv(received)
        request.Wait()


@pattern
def persistent():
    requests = [world.Recv_init(received, left), world.Send_init(sent, right)]
    for _ in steps():
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()


@pattern
def lower_case_messages():
    for _ in steps():
        world.sendrecv({"rank": rank}, right, source=left)
        MPI.Request.waitall([world.isend(rank, left), world.irecv(source=right)])


@pattern
def lower_case_collectives():
    for _ in steps():
        world.allgather({"rank": rank})
    for _ in steps():
        world.allreduce(rank)


@pattern
def small_allreduce():
    for _ in steps():
        world.Allreduce(sent, received)


@pattern
def large_allreduce():
    for _ in steps():
        world.Allreduce(MPI.IN_PLACE, large, MPI.MAX)


@pattern
def barrier():
    for _ in steps():
        world.Barrier()


@pattern
def bcast():
    for _ in steps():
        world.Bcast(large, LATE_RANK)


@pattern
def gather():
    for _ in steps():
        world.Gather(sent, blocks)


@pattern
def alltoall():
    for _ in steps():
        world.Alltoall(MPI.IN_PLACE, blocks)


@pattern
def nonblocking():
    for _ in steps():
        world.Iallreduce(sent, received).Wait()


@pattern
def persistent_collective():
    request = world.Allreduce_init(sent, received)
    for _ in steps():
        request.Start()
        request.Wait()
    request.Free()


@pattern
def mixed_wait():
    for _ in steps():
        MPI.Request.Waitall([world.Ibcast(large, 0), *start_halos()])


@pattern
def batch():
    for _ in steps():
        world.batch_send_recv([(sent, right)], [(received, left)])


@pattern
def neighbours():
    ring = world.Create_cart([size], [True])
    for _ in steps():
        ring.Neighbor_allgather(sent, blocks[:2])


@pattern
def sub_communicator():
    evens = world.Split(rank % 2, -rank)
    for _ in steps():
        evens.Allreduce(sent, received)
    for _ in steps():
        evens.Sendrecv_replace(received, (evens.rank + 1) % evens.size)


@pattern
def split():
    for _ in steps():
        world.Split(rank % 2).Free()


@pattern
def fence():
    window = MPI.Win.Allocate(8, comm=world)
    for _ in steps():
        window.Fence()
    window.Free()


@pattern
def file_write():
    with tempfile.NamedTemporaryFile() as own:
        file = MPI.File.Open(world, world.bcast(own.name), MPI.MODE_WRONLY)
        for _ in steps():
            file.Write_at_all(rank * sent.nbytes, sent)
        file.Close()


@pattern
def hand_over():
    merged = world.Split(rank % 2).Create_intercomm(0, world, 1 - rank % 2).Merge()
    for _ in steps():
        merged.Allreduce(sent, received)
    for _ in steps():
        merged.Iallreduce(sent, received).Wait()


@pattern
def beside_a_listener():
    """A second thread idles in Recv, while the first computes or waits."""
    private = world.Dup()
    listener = threading.Thread(target=lambda: private.Recv(other, rank))
    listener.start()
    for _ in steps():
        world.Allreduce(sent, received)
    private.Send(sent, rank)
    listener.join()


if __name__ == "__main__":
    for name in sys.argv[1:] or patterns:
        patterns[name]()
        world.Barrier()
