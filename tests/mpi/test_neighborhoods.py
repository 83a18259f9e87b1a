"""Neighbourhood collectives, against what section 8.6 of MPI 4.1 says they give."""

from functools import partial

import numpy as np
import pytest
from cases import RANK, RANKS, SIZE, as_bound_call, assert_same, comm_with
from mpi4py import MPI

pytestmark = pytest.mark.mpi

UNTOUCHED = -1


def on_a_graph(comm):
    """It has parallel edges, loops and, with many ranks, ranks with no edge."""
    edges = np.random.default_rng(SIZE).integers(min(SIZE, 6), size=(2 * SIZE + 1, 2)).tolist()
    sources = [source for source, destination in edges if destination == RANK]
    destinations = [destination for source, destination in edges if source == RANK]
    return comm.Create_dist_graph_adjacent(sources, destinations)


TOPOLOGIES = {
    "line": lambda comm: comm.Create_cart([SIZE]),
    "torus": lambda comm: comm.Create_cart([*MPI.Compute_dims(SIZE, 2), 1], [True] * 3),
    "clique": lambda comm: comm.Create_graph([SIZE * (1 + r) for r in RANKS], [*RANKS] * SIZE),
    "graph": on_a_graph,
}


@pytest.fixture(params=TOPOLOGIES)
def comm(request):
    comm = TOPOLOGIES[request.param](comm_with())
    yield comm
    assert not comm.stats().handed_to_mpi
    comm.Free()


def origins(comm):
    """For each block that this rank receives: its sender and the sender's block, or None."""
    sources, destinations = comm.inoutedges
    everyones = MPI.Intracomm(comm).allgather(destinations)
    found = []
    for block, source in enumerate(sources):
        if source == MPI.PROC_NULL:
            found.append(None)
        elif isinstance(comm, MPI.Cartcomm):
            found.append((source, block ^ 1))
        else:
            sent = [each for each, peer in enumerate(everyones[source]) if peer == RANK]
            found.append((source, sent[sources[:block].count(source)]))
    return found


def persistent(comm, method, *buffers):
    request = getattr(comm, f"{method}_init")(*buffers)
    request.Start()
    request.Wait()
    request.Free()


def on_a_stream(comm, method, *buffers):
    getattr(stream := comm.stream(), method)(*buffers)
    stream.synchronize()


WAYS = [
    lambda comm, method, *buffers: getattr(comm, method)(*buffers),
    lambda comm, method, *buffers: getattr(comm, f"I{method.lower()}")(*buffers).Wait(),
    on_a_stream,
    as_bound_call,
]


@pytest.mark.parametrize("count", [1, 20_001])
@pytest.mark.parametrize("form", ["allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw"])
def test_every_form_in_every_way(comm, form, count):
    gathers, is_even = "gather" in form, form[-1] not in "vw"

    def data(rank, block):
        block = 0 if gathers else block
        return np.arange(count if is_even else count * ((rank + block) % 3)) + 100 * rank + block

    def specification(blocks):
        whole, counts = np.concatenate([np.arange(0), *blocks]), [*map(len, blocks)]
        if form == "alltoallw":
            offsets = [8 * sum(counts[:block]) for block in range(len(blocks))]
            return [whole, counts, offsets, [MPI.INT64_T] * len(blocks)]
        return [whole, count if is_even else counts, MPI.INT64_T]

    sent = specification([data(RANK, block) for block in range(comm.outdegree)])
    blocks = [data(*each) if each else np.full(count, UNTOUCHED) for each in origins(comm)]
    # Ranks may mix all the other ways, but a persistent call meets only its like.
    for turn, way in enumerate([*WAYS[RANK % 4 :], *WAYS[: RANK % 4], persistent]):
        received = specification([np.full_like(block, UNTOUCHED) for block in blocks])
        run = partial(way, comm, f"Neighbor_{form}")
        run(data(RANK, 0) if gathers else sent, received)
        assert_same(received[0], specification(blocks)[0], turn)
    assert comm.stats().fast_launches >= len(WAYS)


def test_objects(comm):
    def letter(rank, block):
        return [rank, block, "x" * 1000 * (block % 2)] if block % 3 else np.arange(rank + block)

    found = origins(comm)
    received = comm.neighbor_alltoall([letter(RANK, block) for block in range(comm.outdegree)])
    assert repr(received) == repr([each and letter(*each) for each in found])
    received = comm.neighbor_allgather(letter(RANK, RANK))
    assert repr(received) == repr([each and letter(each[0], each[0]) for each in found])


def test_a_halo_exchange_within_one_array():
    ring, rows = comm_with().Create_cart([SIZE], [True]), 20_000
    grid = np.tile([0.0, 10 * RANK + 1, 10 * RANK + 2, 0], (rows, 1))
    column = MPI.DOUBLE.Create_vector(rows, 1, 4).Commit()
    ring.Neighbor_alltoallw(*([grid, [1, 1], at, [column] * 2] for at in ([8, 16], [0, 24])))
    before, after = ring.Shift(0, 1)
    assert (grid == [10 * before + 2, 10 * RANK + 1, 10 * RANK + 2, 10 * after + 1]).all()
    column.Free()
    ring.Free()


def test_a_stream_without_a_topology_refuses_them():
    with pytest.raises(ValueError, match="has no topology"):
        comm_with().stream().Neighbor_allgather(np.ones(1), np.ones(2))
