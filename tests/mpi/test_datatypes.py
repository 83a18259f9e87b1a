"""Collectives of seeded random datatypes. Each rank has its own, and MPI's Pack has the answer."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from cases import LAST, RANK, RANKS, SIZE, as_bound_call, assert_same, comm_with
from mpi4py import MPI

import hccl_mpi

pytestmark = pytest.mark.mpi

BLOCK = 2 * 3 * 4 * 5 * 7  # Doubles. Each datatype's size divides it.


def random_datatype(random):
    """Doubles with gaps, none of them twice."""
    made = MPI.DOUBLE
    for count in random.choice([2, 3, 4, 5, 7], random.integers(3), replace=False).tolist():
        places = (random.permutation(count + 2)[:count]).tolist()
        outer = [
            partial(made.Create_contiguous, count),
            partial(made.Create_vector, count, 1, 2),
            partial(made.Create_indexed_block, 1, [place - min(places) for place in places]),
            partial(made.Create_subarray, [count, 3], [count, 1], [0, 1]),
        ][random.integers(4)]()
        made.free()
        made = outer
    return made if made.is_predefined else made.Commit()


class Spread:
    """Memory that holds these values as a random datatype lays them out."""

    def __init__(self, random, values):
        self.datatype, self.size = random_datatype(random), values.size
        self.memory = self.unpacked(values)
        self.whole = [self.memory, self.datatype]

    def unpacked(self, values):
        memory = np.full(values.nbytes // self.datatype.size * self.datatype.extent // 8, -1.0)
        self.datatype.Unpack(np.ascontiguousarray(values), 0, memory, MPI.COMM_SELF)
        return memory

    def check(self, values, note):
        assert_same(self.memory, self.unpacked(values), note)


@pytest.mark.parametrize("blocks", [1, 23])
@pytest.mark.parametrize("seed", range(4))
def test_each_rank_has_its_own_layouts(seed, blocks):
    comm, random = comm_with(buffer_size=1 << 18), np.random.default_rng([seed, RANK])
    data = np.random.default_rng(seed).integers(99, size=(SIZE, SIZE, blocks * BLOCK)).astype(float)
    for method, root, sent, expected in [
        ("Allreduce", [], data[RANK, 0], data[:, 0].sum(0)),
        ("Scan", [], data[RANK, 0], data[: RANK + 1, 0].sum(0)),
        ("Reduce_scatter_block", [], data[RANK], data[:, RANK].sum(0)),
        ("Scatter", [LAST], data[LAST], data[LAST, RANK]),
        ("Allgather", [], data[RANK, 0], data[:, 0]),
        ("Alltoall", [], data[RANK], data[:, RANK]),
        ("Alltoallv", [], data[RANK], data[:, RANK]),
    ]:
        source, target = Spread(random, sent), Spread(random, np.zeros_like(expected))
        bound = random.random() < 0.3
        call = partial(as_bound_call, comm, method) if bound else getattr(comm, method)
        call(source.whole, target.whole, *root)
        target.check(expected, method)
        if method in ("Allreduce", "Alltoall"):
            call(MPI.IN_PLACE, source.whole)
            source.check(expected, f"{method} in place")
        source.datatype.free()
        target.datatype.free()
    assert comm.stats().scratch_bytes <= 1 << 18


def test_gaps_need_no_copy_of_the_whole_and_no_python():
    comm = hccl_mpi.Comm(MPI.COMM_WORLD, buffer_size=1 << 18)
    grid, result = np.full((200_000, 2), float(RANK)), np.zeros((200_000, 3))
    column = MPI.DOUBLE.Create_vector(len(grid), 1, 3).Commit()
    comm.Allreduce(grid[:, 0], [result, 1, column])
    tracemalloc.start()
    comm.Allreduce(grid[:, 0], [result, 1, column])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    column.Free()
    assert (result == [sum(RANKS), 0, 0]).all()
    assert peak < 1 << 18 and comm.stats().scratch_bytes <= 1 << 18
    assert comm.stats().fast_launches == 1


def test_input_and_output_may_interleave():
    grid = np.tile([RANK, -1], (50_000, 1))
    comm_with().Allreduce(grid[:, 0], grid[::-1, 1])
    assert (grid == [RANK, sum(RANKS)]).all()


def test_a_new_datatype_may_get_the_handle_of_a_freed_one():
    for stride in 2, 3, 4:
        values, datatype = np.full(8, RANK), MPI.INT64_T.Create_vector(2, 1, stride).Commit()
        comm_with().Bcast([values, 1, datatype], LAST)
        datatype.Free()
        assert values.tolist() == [LAST if index in (0, stride) else RANK for index in range(8)]


def test_an_empty_block_may_have_any_type():
    comm, counts = comm_with(), list(range(SIZE))
    for _ in range(2):
        sent = np.full(RANK, RANK) if RANK else np.array([])
        comm.Allgatherv(sent, [received := np.zeros(sum(counts), int), counts])
        assert received.tolist() == np.repeat(counts, counts).tolist()


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: [array, MPI.LONG]])
def test_one_array_as_both_buffers_is_a_reduction_in_place(wrap):
    for _ in range(2):
        values = np.full(70_000, RANK)
        comm_with().Allreduce(wrap(values), wrap(values))
        assert (values == sum(RANKS)).all()


def test_displacements_may_be_negative():
    whole = np.full(SIZE + 1, -1)
    comm_with().Allgatherv(np.array([RANK]), [whole[SIZE:], [1] * SIZE, [~r for r in RANKS], "l"])
    assert whole.tolist() == [*reversed(RANKS), -1]


@pytest.mark.parametrize("count", [3, 40_000])
def test_packed_meets_any_type(count):
    def on_odd_ranks_packed(array):
        return [array, array.nbytes, MPI.PACKED] if RANK % 2 else array

    comm = comm_with()
    for root in 0, LAST, 1 % SIZE:
        comm.Bcast(on_odd_ranks_packed(values := np.full(count, RANK)), root)
        assert (values == root).all()
        gathered = np.zeros((SIZE, count), int)
        comm.Gatherv(on_odd_ranks_packed(np.full(count, RANK)), gathered, root)
        assert root != RANK or (gathered.T == RANKS).all()


@pytest.mark.parametrize("count", [3, 100_001])
def test_data_that_only_moves_may_be_bytes_or_differ_in_sign(count):
    comm, numbers = comm_with(), np.arange(count, dtype="i4")
    for root in 0, LAST:
        own = numbers.copy() if root == RANK else np.zeros_like(numbers)
        comm.Bcast([own, MPI.BYTE if RANK % 2 else MPI.INT], root)
        assert_same(own, numbers)
    gathered = np.zeros((SIZE, count), "u8")
    comm.Gather(np.full(count, RANK, "i8"), gathered, LAST)
    assert RANK != LAST or (gathered.T == RANKS).all()


def test_a_datatype_nested_10000_deep():
    comm, made = comm_with(), MPI.INT
    # Most levels only repeat the one below, since Open MPI's memory grows with the others' square.
    for level in range(10_000):
        fields = [1, 1], [0, 8], [MPI.INT, made]
        outer = made.Create_contiguous(1) if level % 10 else MPI.Datatype.Create_struct(*fields)
        made.free()
        made = outer
    own = [np.arange(made.extent // 4, dtype="i") + RANK, 1, made.Commit()]
    ours, theirs = np.zeros((2, SIZE * made.size // 4), "i")
    request = comm.Iallgather(own, ours)
    MPI.Intracomm(comm).Allgather(own[0][::2].copy(), theirs)
    request.Wait()
    made.Free()
    assert_same(ours, theirs, "Iallgather")


def test_new_long_structs_of_old_and_new_parts():
    """All but the first are flattened when they are made. Their parts' handles keep coming back."""
    comm, random = comm_with(), np.random.default_rng(RANK)
    parts = [random_datatype(random) for _ in range(30)]
    for turn in range(12):
        lengths = [BLOCK * 8 // part.size for part in parts * 2]
        ends = np.cumsum([n * part.extent for n, part in zip(lengths, parts * 2, strict=True)])
        datatype = MPI.Datatype.Create_struct(lengths, [0, *ends[:-1]], parts * 2)
        for place in random.permutation(len(parts))[:10]:
            parts[place].free()
            parts[place] = random_datatype(random)
        values = np.arange(datatype.Commit().size / 8) + turn
        expected = np.full(ends[-1] // 8, -1.0)
        datatype.Unpack(values, 0, expected, MPI.COMM_SELF)
        found = expected.copy() if turn % SIZE == RANK else np.full_like(expected, -1.0)
        comm.Bcast([found, 1, datatype], turn % SIZE)
        assert_same(found, expected, turn)
        datatype.Free()
    for part in parts:
        part.free()
