"""Scenarios of batch_send_recv, on three or more ranks."""

import array
import signal
import time

import numpy as np
import pytest
from mpi4py import MPI
from staging import play, scenario

import hccl_mpi

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size


@scenario
def random_transfers(comm):
    """Every rank draws the same list, and keeps its own ends."""
    for seed in range(8):
        random = np.random.default_rng(seed)
        sends, receives, expected = [], [], []
        for source, destination in random.integers(size, size=(16, 2)):
            dtype = random.choice(["i1", "f4", "c16", ">i4"])
            data = random.integers(100, size=random.choice([0, 1, 7, 30_000, 150_000])).astype(
                dtype
            )
            if rank == source:
                sends.append((data, destination))
            if rank == destination:
                receives.append((np.zeros_like(data), source))
                expected.append(data)
        comm.batch_send_recv(sends, receives)
        for (received, _), data in zip(receives, expected, strict=True):
            np.testing.assert_array_equal(received, data)
    assert comm.stats().by_collective["batch_send_recv"].calls == comm.stats().calls == 8


@scenario
def buffer_forms(comm):
    def grid_of(rank):
        return np.arange(24.0).reshape(4, 6) + 100 * rank

    column = MPI.DOUBLE.Create_vector(4, 1, 6).Commit()
    repeated = MPI.DOUBLE.Create_resized(0, 0).Commit()
    own, theirs, grid = grid_of(rank), grid_of(left), np.zeros((4, 6))
    text, numbers = bytearray(2), array.array("d", [0] * 3)
    sends = [
        own[::-1, 1],
        [own, 1, column],
        [own, 2, 3, "d"],
        own[3, :2],
        bytes([rank, 7]),
        [own, 3, repeated],
    ]
    receives = [
        [grid, 1, column],
        grid[:, 2],
        [grid[:, 4], 2, 0, MPI.DOUBLE],
        [grid[:, 4], 2, 2, MPI.DOUBLE],
        text,
        numbers,
    ]
    comm.batch_send_recv(
        [(each, right) for each in sends] + [(own, MPI.PROC_NULL)],
        [(each, left) for each in receives] + [(grid, MPI.PROC_NULL)],
    )
    expected = np.zeros((4, 6))
    expected[:, 0], expected[:, 2] = theirs[::-1, 1], theirs[:, 0]
    expected[:, 4] = [*theirs[0, 3:5], *theirs[3, :2]]
    np.testing.assert_array_equal(grid, expected)
    assert text == bytes([left, 7]) and list(numbers) == [theirs[0, 0]] * 3


@scenario
def two_ranks_alone_in_unlike_batches(comm):
    wildcard = comm.Irecv(bytearray(8))
    question, answer = np.arange(100_000), np.zeros(100_000, int)
    if rank == 0:
        comm.batch_send_recv([(question, 1)], [(answer, 1)])
        np.testing.assert_array_equal(answer, -question)
    elif rank == 1:
        comm.batch_send_recv(receives=[(answer, 0)])
        comm.batch_send_recv(sends=[(-answer, 0)])
    comm.Barrier()
    assert not wildcard.Test()
    wildcard.Cancel()
    wildcard.Wait()


@scenario
def collectives_go_on_meanwhile(comm):
    total = np.ones(100_000)
    request = hccl_mpi.Comm(comm, engine="host").Iallreduce(MPI.IN_PLACE, total)
    if rank == 0:
        comm.batch_send_recv(receives=[(np.zeros(1), 1)])
    request.Wait()
    if rank == 1:
        comm.batch_send_recv(sends=[(np.zeros(1), 0)])
    assert (total == size).all()


@scenario
def on_a_stream(comm):
    """Each step reads what the one before has written."""
    own, received = np.full(70_000, rank), np.zeros(70_000, int)
    stream = comm.stream()
    with stream.capture() as graph:
        stream.batch_send_recv([(own, right)], [(received, left)])
        stream.Scan(received, own)
    for _ in range(2):
        expected = np.cumsum(np.roll(world.allgather(own[0]), 1))[rank]
        graph.replay()
        assert (own == expected).all()
    stream.batch_send_recv([(own, rank)], [(received, rank)])
    stream.synchronize()
    assert (received == own).all()


@scenario
def a_blocking_batch_follows_those_of_a_stream(comm):
    received, stream = np.zeros((3, 2), int), comm.stream()
    if rank == 0:
        for number in 1, 2:
            stream.batch_send_recv([(np.full(2, number), 1)])
        comm.batch_send_recv([(np.full(2, 3), 1)])
    elif rank == 1:
        time.sleep(0.05)
        comm.batch_send_recv(receives=[(row, 0) for row in received])
        assert received[:, 0].tolist() == [1, 2, 3]


@scenario
def columns_of_one_array(comm):
    grid = np.full((30_000, 3), rank)
    comm.batch_send_recv([(grid[:, 1], right)], [(grid[:, 0], left)])
    assert (grid == [left, rank, rank]).all()
    assert comm.stats().fast_launches == 1


@scenario
def bad_arguments_send_nothing(comm):
    data = np.zeros(4)
    for sends, receives, complaint in [
        ([(data, size)], [], rf"sends\[0\] names rank {size}"),
        ([], [(data, MPI.ANY_SOURCE)], r"receives\[0\] names rank -"),
        ([(data, right), data], [], r"sends\[1\] is .* expected a pair"),
        ([(data, 0.5)], [], "expected an integer"),
        (3, [], "expected a list"),
        ([], [(b"ab", left)], "read-only"),
        ([([data, 5], right)], [], "too small"),
        ([(data, right)], [(data[3:], left)], r"receives\[0\] overlaps sends\[0\]"),
        ([(data, rank)], [], "1 sends to itself and 0 receives"),
        ([(data, rank)], [(np.zeros(3), rank)], "sends 4 float64 where .* receives 3 float64"),
    ]:
        with pytest.raises(hccl_mpi.HcclError, match=complaint):
            comm.batch_send_recv(sends, receives)
    ring_works(comm)


def ring_works(comm):
    received = np.zeros(50_000, int)
    comm.batch_send_recv([(np.full(50_000, rank), right)], [(received, left)])
    assert (received == left).all()


@scenario
def disagreements(comm):
    for room, named in [(np.zeros(3), "3 float64"), (np.zeros(4, np.int64), "4 int64")]:
        complaint = f"rank 0 sends 4 float64 where rank 1 receives {named}"
        with pytest.raises(hccl_mpi.MismatchError, match=complaint):
            if rank == 0:
                comm.batch_send_recv([(np.ones(50_000), 1), (np.ones(4), 1), (np.ones(9), 2)])
            elif rank == 1:
                comm.batch_send_recv([(np.ones(2), 2)], [(np.zeros(50_000), 0), (room, 0)])
            else:
                comm.batch_send_recv(receives=[(np.zeros(1), MPI.PROC_NULL)])
                comm.Barrier()
        assert not room.any()
        comm.resume()
        ring_works(comm)


@scenario
def suspension(comm):
    comm.suspend()
    with pytest.raises(hccl_mpi.HcclError, match="suspended"):
        ring_works(comm)
    comm.resume()
    ring_works(comm)


@scenario
def timeout(comm):
    comm = hccl_mpi.Comm(comm, timeout=0.3 if rank == 0 else 30)
    if rank == 0:
        with pytest.raises(hccl_mpi.CollectiveTimeout, match="for rank 2") as caught:
            comm.batch_send_recv([(np.ones(1), 2)], [(np.ones(1), 2)])
        assert caught.value.missing_ranks == [2]
    world.Barrier()
    comm.resume()


@scenario
def signals(comm):
    def ring(*_):
        raise KeyboardInterrupt

    if rank == 0:
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt if rank == 0 else hccl_mpi.HcclError):
        comm.batch_send_recv(receives=[(np.zeros(1), left)])
    comm.resume()
    ring_works(comm)


@scenario
def a_peer_that_has_left(comm):
    if rank == 2:
        comm.Free()
    elif rank == 0:
        with pytest.raises(hccl_mpi.HcclError, match="rank 2, which has ended or freed"):
            comm.batch_send_recv(receives=[(np.zeros(1), 2)])
    barrier = world.Ibarrier()
    while not barrier.Test():
        time.sleep(0.01)


play(lambda case, _: case(hccl_mpi.Comm(world.Dup())))
