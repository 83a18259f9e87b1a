"""Users' own operators."""

import numpy as np
import pytest
from cases import LAST, RANK, SIZE, OnDevice, comm_with, few_ranks, needs_peers
from mpi4py import MPI

import hccl_mpi

pytestmark = [pytest.mark.mpi, few_ranks]


def write_shift(s):
    before, after = (s.rank - 1) % s.size, (s.rank + 1) % s.size
    [data] = s.exchange(send=[(after, s.input())], receive=[(before, s.input())])
    s.output(data)


def neighbourhood(rank, size):
    return range(max(rank - 1, 0), min(rank + 2, size))


shift = hccl_mpi.operator(lambda rank, size: [(rank - 1) % size], name="shift")(write_shift)


@hccl_mpi.operator(neighbourhood, parts=3)
def stencil(s):
    peers = [rank for rank in neighbourhood(s.rank, s.size) if rank != s.rank]
    transfers = [(peer, s.input()) for peer in peers]
    terms = dict(zip(peers, s.exchange(transfers, transfers), strict=True)) | {s.rank: s.input()}
    s.output(s.reduce(*(terms[rank] for rank in sorted(terms))))


def values_of(rank, count):
    return np.arange(count) * (rank + 1.0) + rank


@pytest.mark.parametrize("options", [{}, {"engine": "aicpu"}, {"deterministic": "strict"}], ids=str)
def test_an_operator_gives_what_it_defines(options):
    comm = comm_with(**options)
    for count in 0, 5, 200_001:
        near = [values_of(rank, count) for rank in neighbourhood(RANK, SIZE)]
        values, result = values_of(RANK, count), np.zeros(count)
        stencil(comm, values, result)
        assert (result == sum(near)).all()
        comm.Scan(values, result)
        assert (result == sum(values_of(rank, count) for rank in range(RANK + 1))).all()
        stencil.start(comm, MPI.IN_PLACE, values, MPI.MIN).Wait()
        assert (values == near[0]).all()


def test_operators_are_counted_apart():
    comm = hccl_mpi.Comm(MPI.COMM_WORLD)
    stencil(comm, MPI.IN_PLACE, np.ones(3))
    counts = comm.stats().by_collective
    assert list(counts) == ["operator"] and counts["operator"].nbytes == 24


@needs_peers
def test_a_graph_may_hold_operators():
    stream, values = comm_with().stream(), values_of(RANK, 50_000)
    with stream.capture() as graph:
        shift(stream, MPI.IN_PLACE, values)
    for step in 1, 2:
        graph.replay()
        assert (values == values_of((RANK - step) % SIZE, values.size)).all()


@needs_peers
def test_ranks_that_call_different_operators_are_told():
    comm = hccl_mpi.Comm(MPI.COMM_WORLD)
    with pytest.raises(hccl_mpi.MismatchError, match=rf"shift on rank.*, stencil on rank {LAST}"):
        (stencil if RANK == LAST else shift)(comm, np.ones(3), np.zeros(3))
        comm.Barrier()
    comm.resume()


@needs_peers
@pytest.mark.parametrize(
    ("name", "sources", "message"),
    [
        ("stay", lambda rank, size: [rank], "expected chunk 0 of rank 0"),
        ("beyond", lambda rank, size: [size], "the sources of rank 0 are"),
        ("empty", lambda rank, size: [], "the sources of rank 0 are"),
    ],
)
def test_a_schedule_must_meet_the_definition(name, sources, message):
    wrong = hccl_mpi.operator(sources, name=name)(write_shift)
    with pytest.raises(ValueError, match=message):
        wrong(comm_with(), np.ones(3), np.zeros(3))


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="stencil: comm is of type Intracomm"):
        stencil(MPI.Intracomm(MPI.COMM_WORLD), np.ones(3), np.zeros(3))
    with pytest.raises(ValueError, match=r"stencil: an operator cannot run .*device buffer"):
        stencil(comm_with(), MPI.IN_PLACE, OnDevice(np.zeros(1)))
    with pytest.raises(Exception, match="clashes with the operator 'shift'"):
        hccl_mpi.operator(neighbourhood, name="shift")(write_shift)


def next_rank(rank, size):
    return [(rank + 1) % size]


lasting = hccl_mpi.operator(
    lambda rank, size: [(rank - 1) % size], name="lasting", workspace=80_000, channels=next_rank
)(write_shift)
astray = hccl_mpi.operator(
    lambda rank, size: [(rank - 1) % size], name="astray", channels=lambda rank, size: []
)(write_shift)


@needs_peers
def test_an_operator_keeps_its_workspace_and_has_channels():
    comm = hccl_mpi.Comm(MPI.COMM_WORLD)
    for _ in range(SIZE):
        kept = lasting.resources(comm).workspace.view(float)
        kept += RANK
        lasting(comm, MPI.IN_PLACE, kept)
    assert (kept == sum(range(SIZE))).all()
    channels = lasting.resources(comm).channels
    assert set(channels) == {(RANK - 1) % SIZE, (RANK + 1) % SIZE}
    for peer, channel in channels.items():
        channel.exchange(np.array(RANK), heard := np.array(-1))
        assert heard == peer
    with pytest.raises(ValueError, match="rank 0 has no channel to rank 1"):
        astray(comm, MPI.IN_PLACE, kept)
