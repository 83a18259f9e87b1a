"""Runs the named checks on every rank of a cluster: on_hosts.py DIRECTORY CHECK..."""

import json
import os
import sys
import time
from functools import reduce
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_array_equal

import hccl_mpi
from hccl_mpi.runtime.clocks import agree_on_offset
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.schedule.placement import place

sys.path.append(str(Path(__file__).parents[3] / "ci"))
sys.path.append(str(Path(__file__).parents[2]))
from network_bytes import bytes_sent, hosts, leaders, ratios
from rank_tables import layered

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
directory = Path(sys.argv[1])


def traffic():
    # Under 1 would mean that the counters miss some of it.
    found = ratios(hccl_mpi.Comm(world))
    assert all(1 <= ratio <= 1.1 for ratio in found.values()), found


def results():
    comm = hccl_mpi.Comm(world)
    assert comm.explain("allreduce", 4 << 20).link != "p2p"  # Within hosts, so both links mix.
    for block, root in (3, 1), (20_011, size - 1):
        check_collectives(comm, block, root)
    assert not comm.stats().handed_to_mpi
    assert len(comm.stats().by_collective) == len(Collective)


def long_messages():
    """On a fast network. With a timeout, MPI gets copies."""
    block = 1_200_011  # Of int32, for several slices.
    for timeout in None, 100:
        comm = hccl_mpi.Comm(world, timeout=timeout)
        assert comm.explain("alltoall", 4 * size * block).slice_bytes >= 512 << 10
        check_collectives(comm, block, size - 1)
        mine = np.arange(size * block, dtype=np.int32).reshape(size, block) * size + rank
        expected = mine[rank] - rank + np.arange(size)[:, None]
        comm.Alltoall(MPI.IN_PLACE, in_place := mine.copy())
        assert_array_equal(in_place, expected)
        comm.Alltoall(mine, with_gaps := np.zeros((size, block, 2), np.int32)[..., rank % 2])
        assert_array_equal(with_gaps, expected)
        assert not comm.stats().handed_to_mpi


def root_ahead():
    """The receiver takes a message of the program's before the root's broadcasts."""
    comm = hccl_mpi.Comm(world, timeout=10)
    for lead, repeats in (1, 600), (1000, 1):
        for _ in range(repeats):
            if rank:
                world.recv(source=0)
            for number in range(lead):
                comm.Bcast(data := np.full(1000, -1 if rank else number))
                assert data[-1] == number
            if not rank:
                world.send(None, 1)
            world.Barrier()


def late_receiver():
    """The call has far more slices than the root may send ahead."""
    comm = hccl_mpi.Comm(world, timeout=1, buffer_size=16 << 10)
    data = np.full(16 << 20, rank + 1, np.int8)
    if not rank:
        with pytest.raises(hccl_mpi.CollectiveTimeout):
            comm.Bcast(data)
    world.Barrier()
    comm.resume()
    comm.Bcast(data)
    assert (data == 1).all()


def bounded_lead():
    """The receiver's MPI takes in all that comes, and the root must not fill its memory."""
    comm, data, done = hccl_mpi.Comm(world, timeout=1), bytearray(32 << 10), 0
    if not rank:
        with pytest.raises(hccl_mpi.CollectiveTimeout):
            while True:
                comm.Bcast(data)
                done += len(data)
    world.Barrier()
    comm.resume()
    assert done <= 4 << 20


def steady_memory():
    """A large call runs among more small ones than there are spare workspaces."""
    comm = hccl_mpi.Comm(world)
    arrays = [*np.ones((100, 100)), np.ones(2 << 20)]
    requests = [comm.Allreduce_init(MPI.IN_PLACE, each, MPI.MAX) for each in arrays]
    resident_pages = []
    for _ in range(60):
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        resident_pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    assert (resident_pages[-1] - resident_pages[5]) * os.sysconf("SC_PAGE_SIZE") < 24 << 20


def own_plans():
    """Communicators that differ in their options or their hosts share no plan."""
    parents = [hccl_mpi.Comm(world, timeout=60 + each) for each in range(4)]
    children = [each.Split(color) for each in parents for color in (rank % 2, rank // 2)]
    assert len({each._session.shape for each in children}) == len(children)
    for each in children:
        check = np.ones(20_000)
        each.Allreduce(MPI.IN_PLACE, check)
        assert (check == 2).all()


def shared_plans():
    """On hosts of 3, 2 and 1 ranks, groups that are spread alike share their plans."""
    comm, total = hccl_mpi.Comm(world), np.zeros(1)
    for members, is_planned in ((0, 1, 3), False), ((0, 1, 5), True), ((0, 3, 5), False):
        if part := comm.Split(0 if rank in members else MPI.UNDEFINED):
            part.Allreduce(np.array([float(rank)]), total)
            assert total == sum(members)
            assert rank or part.stats().fast_launches == is_planned
            part.Free()


def clocks():
    """Each host is given a clock that is days apart from the others."""
    session = hccl_mpi.Comm(world)._session
    contexts, real = session.exchange_contexts(world), time.monotonic_ns
    ahead = session.context.topology.host_of(rank) * 10**15
    with mock.patch.object(time, "monotonic_ns", lambda: real() + ahead):
        offset = agree_on_offset(session, world, contexts, 7 * 10**15)
    assert abs(offset + ahead - 7 * 10**15) < 10**14


def check_collectives(comm, block, root):
    inputs = np.random.default_rng(block).integers(1000, size=(size, size, block), dtype=np.int32)
    own, total, firsts = inputs[rank], inputs.sum(0), inputs[:, 0]
    counts = [block * (each % 3) // 2 for each in range(size)]
    ragged = np.concatenate([firsts[each, :count] for each, count in enumerate(counts)])
    own_part = slice(sum(counts[:rank]), sum(counts[: rank + 1]))

    def check(method, source, expected, counts=None, matters=True, **keywords):
        output = np.full(np.shape(expected), -1, np.int32)
        method(source, output if counts is None else [output, counts], **keywords)
        if matters:
            assert_array_equal(output, expected, method.__name__)

    check(comm.Allreduce, own, total)
    check(comm.Reduce, own, total, matters=rank == root, root=root)
    check(comm.Scatter, own, inputs[root, rank], root=root)
    check(comm.Scatterv, [ragged, counts], ragged[own_part], root=root)
    check(comm.Gather, own[0], firsts, matters=rank == root, root=root)
    check(comm.Gatherv, ragged[own_part], ragged, counts, matters=rank == root, root=root)
    check(comm.Allgather, own[0], firsts)
    check(comm.Allgatherv, ragged[own_part], ragged, counts)
    check(comm.Reduce_scatter_block, own, total[rank])
    check(
        comm.Reduce_scatter, own.ravel()[: sum(counts)], total.ravel()[own_part], recvcounts=counts
    )
    check(comm.Alltoall, own, inputs[:, rank])
    check(
        comm.Alltoallv, [own, counts], inputs.reshape(size, -1)[:, own_part], [counts[rank]] * size
    )
    check(comm.Scan, own, inputs[: rank + 1].sum(0))
    check(comm.Exscan, own, inputs[:rank].sum(0), matters=rank > 0)
    comm.Bcast(copy := own.copy(), root)
    assert_array_equal(copy, inputs[root])
    comm.Barrier()


def strict():
    """The fold in rank order, which is also what one host gives."""
    comm = hccl_mpi.Comm(world, deterministic="strict")
    for block in 5, 30_001:
        inputs = np.random.default_rng(block).normal(size=(size, size, block)).astype(np.float32)
        expected, found = reduce(np.add, inputs), np.empty_like(inputs[0])
        assert expected.tobytes() != reduce(np.add, inputs[::-1]).tobytes()
        comm.Allreduce(inputs[rank], found)
        assert found.tobytes() == expected.tobytes()
        comm.Reduce_scatter_block(inputs[rank], found[0])
        assert found[0].tobytes() == expected[rank].tobytes()
        comm.Reduce(inputs[rank], found, root=1)
        assert rank != 1 or found.tobytes() == expected.tobytes()
        comm.Scan(inputs[rank], found)
        assert found.tobytes() == reduce(np.add, inputs[: rank + 1]).tobytes()
        halves = inputs.astype(np.float16)
        comm.Allreduce(MPI.IN_PLACE, own := halves[rank].copy())
        assert own.tobytes() == reduce(np.add, halves.astype("f")).astype(np.float16).tobytes()


def stated_dies():
    """Two dies of unequal size in each of two pods, on this one host."""
    path, half = directory / f"dies{rank}.json", size // 2
    hosts = "a" * half + "b" * (size - half)
    listed = layered(hosts, hosts, "x" * size)
    for each in listed["rank_list"]:
        each["local_id"] %= half
    fast = {"net_layer": 0, "link_type": "PEER2PEER", "protocols": ["HCCS"]}
    wires = {"peer_list": [{"local_id": each} for each in range(half)]}
    wires["edge_list"] = [fast | {"local_a": 0, "local_b": 1}]
    path.write_text(json.dumps(listed))
    path.with_suffix(".topo.json").write_text(json.dumps(wires))
    for algo in None, "nested", "ars", "ahc", "parallel", "ordered_chain":
        comm = hccl_mpi.Comm(world, rank_table=path, algo=algo)
        assert comm.topology.ranks_per_die == (2, 1, 2, 1)
        assert comm.explain("allreduce", 4 << 20).executor == (algo or "nested")
        check_collectives(comm, 20_011, size - 1)


def peers():
    """Only the hosts of a plan's peers send data."""
    vector, root = np.ones(1 << 19, np.float32), leaders[1]
    comm = hccl_mpi.Comm(world)
    context = comm._session.context
    decision = context.decide(context.call(Collective.BCAST, vector.nbytes, root))
    program = place(decision.schedule(rank), True, False)
    sends = [message for step in program.rounds for message in step.sends]
    sends_away = world.allgather(any(hosts[each.peer] != hosts[rank] for each in sends))
    planned = [any(sends_away[each] for each in ranks_of(leader)) for leader in leaders]
    assert carries_data(lambda: comm.Bcast(vector, root)) == planned

    first_two = hccl_mpi.Comm(world.Split(hosts[rank] == hosts[leaders[-1]]))
    assert carries_data(lambda: first_two.Allreduce(MPI.IN_PLACE, vector)) == [True, True, False]

    sends = [(vector, 0)] if rank == leaders[-1] else []
    receives = [(vector, leaders[-1])] if rank == 0 else []
    assert carries_data(lambda: comm.batch_send_recv(sends, receives)) == [False, False, True]


def ranks_of(leader):
    return [each for each in range(size) if hosts[each] == hosts[leader]]


def carries_data(call):
    return (bytes_sent(call) > 150_000).tolist()


def table(name, servers):
    """Each rank saves its own copy."""
    entries = [
        {
            "server_id": f"server{number}",
            "device": [{"device_id": n, "rank_id": each} for n, each in enumerate(ranks)],
        }
        for number, ranks in enumerate(servers)
    ]
    path = directory / f"{name}{rank}.json"
    path.write_text(json.dumps({"version": "1.0", "server_list": entries}))
    return path


def rank_tables():
    def sums(comm):
        for count in 10, 100_000:
            comm.Allreduce(MPI.IN_PLACE, vector := np.full(count, rank + 1))
            assert (vector == size * (size + 1) // 2).all()

    os.environ["RANK_TABLE_FILE"] = str(table("apart", [[each] for each in range(size)]))
    apart = hccl_mpi.Comm(world)
    assert apart.topology.host_count == size and len(apart._session.local_ranks) < 2
    sums(apart)

    joined = hccl_mpi.Comm(world, rank_table=table("joined", [range(size)]))
    assert joined.topology.host_count == 1
    assert set(joined._session.local_ranks) <= set(ranks_of(rank))
    sums(joined)
    check_collectives(joined, 5003, 1)
    del os.environ["RANK_TABLE_FILE"]

    good = table("good", [ranks_of(leader) for leader in leaders])
    for path, complaint in [
        (table("short", [range(size - 1)]), f"has a rank_id for {size - 1} ranks"),
        (table("twice", [range(size - 1), [0]]), r"twice0\.json.*rank_id"),
        (directory / "absent" if rank == size - 1 else good, rf"absent.*on rank {size - 1}\)"),
        (directory / f"joined{rank}.json" if rank else good, "differently: rank_table"),
    ]:
        with pytest.raises(hccl_mpi.HcclError, match=complaint):
            hccl_mpi.Comm(world, rank_table=path)


for name in sys.argv[2:]:
    globals()[name]()
    world.Barrier()
    if rank == 0:
        print(f"passed: {name}", flush=True)
