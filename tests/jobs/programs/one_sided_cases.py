"""Scenarios of one-sided transfers. If there can be no window, it prints why."""

import sys

import numpy as np
import pytest
from mpi4py import MPI
from staging import play, scenario

import hccl_mpi
from hccl_mpi.api import one_sided

comm = hccl_mpi.COMM_WORLD
rank, size = comm.rank, comm.size
left, right = (rank - 1) % size, (rank + 1) % size


@scenario
def puts_and_gets(service):
    one_sided.LONGEST_PIECE = 100_001
    own = np.arange(60_000.0) + rank
    region = service.register(own)
    remote = region.exchange([left, right, MPI.PROC_NULL])
    assert (remote[right].rank, remote[right].size) == (right, 60_000)
    grid, tail = np.zeros((3, 2)), np.zeros(50_000)
    remote[right].get([(grid[:, 1], 5), (tail, 10_000), (np.zeros(0), 60_000)])
    np.testing.assert_array_equal(grid, [[0, 5 + right], [0, 6 + right], [0, 7 + right]])
    np.testing.assert_array_equal(tail, np.arange(10_000, 60_000) + right)
    comm.Barrier()
    remote[left].put([(np.full(40_000, -1.0 - rank), 1), (np.arange(6.0)[::-2], 59_997)])
    comm.Barrier()
    region.synchronize()
    expected = np.arange(60_000.0) + rank
    expected[1:40_001], expected[-3:] = -1 - right, [5, 3, 1]
    np.testing.assert_array_equal(own, expected)
    assert comm.stats().by_collective["put"][:2] == (1, 8 * 40_003)
    region.deregister()


@scenario
def two_ranks_alone_with_many_regions(service):
    if rank in (0, size - 1):
        peer = size - 1 - rank
        records = [np.array([(n, rank), (0, 0)], "i2,f8") for n in range(20)]
        regions = [service.register(each) for each in records]
        remotes = [region.exchange([peer])[peer] for region in regions]
        for n, remote in enumerate(remotes):
            remote.get([(found := np.zeros(1, "i2,f8"), 0)])
            assert found.item() == (n, peer)
            remote.put([(found, 1)])
        comm.batch_send_recv([(b"", peer)], [(bytearray(), peer)])
        for region in regions:
            region.deregister()
        assert [each[1].item() for each in records] == [(n, rank) for n in range(20)]


@scenario
def bad_accesses_change_nothing(service):
    own = np.zeros(10)
    region = service.register(own)
    remote = region.exchange([left, right])[right]
    for item, complaint in [
        ((np.ones(3), 8), f"elements 8 to 11, but the region of rank {right} has 10"),
        ((np.ones(1), -1), "elements -1 to 0"),
        ((np.ones(1), 1 << 64), "reaches elements"),
        ((np.ones(1, int), 0), "has dtype int64, but .* has float64"),
        ((np.ones(1), "0"), "expected an integer"),
    ]:
        for access in remote.put, remote.get:
            with pytest.raises(hccl_mpi.HcclError, match=complaint):
                access([(np.ones(1), 0), item])
    for buffer, complaint in [(own[9:], "overlaps"), (own[::2], "gaps"), (b"a", "read-only")]:
        with pytest.raises(hccl_mpi.HcclError, match=complaint):
            service.register(buffer)
    with pytest.raises(hccl_mpi.HcclError, match=f"names rank {size}"):
        region.exchange([size])
    comm.Barrier()
    region.deregister()
    assert not own.any()


@scenario
def deregistration_without_a_word(service):
    own = np.zeros(1000)
    region = service.register(own)
    remote = region.exchange([left, right])[right]
    if rank == 0 and size > 1:
        with pytest.raises(hccl_mpi.HcclError, match="rank 1 has deregistered"):
            while True:
                remote.put([(np.ones(1000), 0)])
    region.deregister()
    own[:] = 7
    again = service.register(own)  # The same memory in the same slot is still another region.
    comm.Barrier()
    with pytest.raises(hccl_mpi.HcclError, match=f"rank {right} has deregistered"):
        remote.put([(np.ones(1), 0)])
    with pytest.raises(hccl_mpi.HcclError, match="has been deregistered"):
        region.deregister()
    comm.Barrier()
    again.deregister()
    assert (own == 7).all()


@scenario
def closing(service):
    with comm.one_sided() as other:
        remote = other.register(np.zeros(1)).exchange([left, right])[right]
    with pytest.raises(hccl_mpi.HcclError, match="closed"):
        remote.get([(np.zeros(1), 0)])
    service.register(np.zeros(5))  # It stays open until the end.


try:
    service = comm.one_sided()
except hccl_mpi.HcclError as error:
    if len(set(comm.allgather(str(error)))) == 1 and rank == 0:
        print(error)
    sys.exit()
play(lambda case, _: (case(service), comm.Barrier()))
