"""Every buffer that mpi4py takes, and ordinary arrays that it refuses."""

import array
import ctypes
import mmap
import weakref
from contextlib import suppress
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from cases import (
    LAST,
    RANK,
    RANKS,
    SIZE,
    as_bound_call,
    assert_same,
    comm_with,
    few_ranks,
    needs_peers,
)
from mpi4py import MPI

pytestmark = [pytest.mark.mpi, few_ranks]

TOTAL = sum(RANKS)


class Tensor:
    """Offers DLPack and nothing else."""

    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class OldTensor(Tensor):
    """As before DLPack 1.0."""

    def __init__(self, values):
        super().__init__(values)
        self.__dlpack__ = lambda stream=None: values.__dlpack__()


class Subclass(np.ndarray):
    pass


@pytest.fixture
def comm():
    comm = comm_with()
    before = comm.stats().handed_to_mpi
    yield comm
    assert comm.stats().handed_to_mpi == before


@pytest.fixture
def commit():
    made = []
    yield lambda datatype: made.append(datatype.Commit()) or datatype
    for datatype in made:
        datatype.free()


@pytest.mark.parametrize(
    "wrap",
    [
        memoryview,
        Tensor,
        OldTensor,
        np.ctypeslib.as_ctypes,
        lambda a: a.view(Subclass),
        lambda a: [MPI.buffer(a), MPI.DOUBLE],
        lambda a: [MPI.buffer.fromaddress(a.ctypes.data, a.nbytes), 6, MPI.DOUBLE],
        lambda a: [Tensor(a), 6, MPI.DOUBLE],
    ],
)
@pytest.mark.parametrize("everywhere", [True, False])
def test_other_owners_of_memory(comm, wrap, everywhere):
    wrap = wrap if everywhere or RANK == LAST else np.asarray
    for _ in range(2):
        values, result = np.arange(6.0) + RANK, np.zeros(6)
        comm.Allreduce(wrap(values), wrap(result))
        assert_same(result, np.arange(6.0) * SIZE + TOTAL)


def test_the_standard_librarys_buffers(comm):
    for _ in range(2):
        numbers = array.array("h", [RANK, 1])
        comm.Allreduce(MPI.IN_PLACE, numbers)
        assert numbers.tolist() == [TOTAL, SIZE]
        numbers.append(0)  # It would refuse if the call had kept its memory.
        letters = bytearray(SIZE)
        comm.Allgather(bytes([RANK]), letters)
        assert letters == bytes(RANKS)
        comm.Bcast(b"x" * SIZE if RANK == 0 else [letters, MPI.CHAR])
        assert RANK == 0 or letters == b"x" * SIZE
        number = ctypes.c_long(RANK)
        comm.Allreduce(MPI.IN_PLACE, number)
        assert number.value == TOTAL
        with mmap.mmap(-1, 4) as mapped:
            mapped[0] = RANK
            comm.Bcast(mapped, LAST)
            assert mapped[0] == LAST


def test_a_call_like_the_last_is_still_checked(comm):
    def repeat():
        for _ in range(3):
            comm.Allreduce(np.full(4, RANK + 1.0), total := np.zeros(4))
            assert (total == TOTAL + SIZE).all()

    values, frozen = np.full(8, RANK + 1.0), np.zeros(4)
    frozen.flags.writeable = False
    for given, complaint in [
        ((values[:4], values[3:7]), "overlaps"),
        ((values[:4], frozen), "read-only"),
        ((values[:4], np.zeros(4, int)), "dtype int64"),
        ((values[:4], np.zeros(5)), "has 5 elements"),
    ]:
        repeat()
        with pytest.raises(ValueError, match=complaint):
            comm.Allreduce(*given)
    repeat()
    comm.Allreduce(values[:4], (spread := np.zeros(8))[::2])
    assert spread.tolist() == [TOTAL + SIZE, 0] * 4
    repeat()
    comm.Allreduce(values[:4], values[4:], MPI.MAX)
    assert (values[4:] == SIZE).all()


def test_a_call_with_lists_like_the_last_is_still_checked(comm):
    values = np.full(8, RANK + 1.0)

    def add_up(count=4, datatype=MPI.DOUBLE, sent=values[:4]):
        total = np.zeros(4)
        comm.Allreduce([sent, count, datatype], (total, count, datatype))
        return total

    def repeat():
        for _ in range(6):
            assert add_up().tolist() == [TOTAL + SIZE] * 4

    for change, complaint in [
        ({"count": 5}, "too small"),
        ({"count": -1}, "count -1"),
        ({"count": 2**32 + 4}, "too small"),
        ({"sent": values[:3]}, "too small"),
        ({"datatype": MPI.DATATYPE_NULL}, "null datatype"),
    ]:
        repeat()
        with pytest.raises(ValueError, match=complaint):
            add_up(**change)
    repeat()
    assert add_up(2).tolist() == [TOTAL + SIZE] * 2 + [0] * 2
    repeat()
    assert add_up(0).tolist() == [0] * 4
    repeat()
    assert add_up(4, MPI.INT64_T, np.ones(4, int).view(float)).view(int).tolist() == [SIZE] * 4


def test_a_repeated_call_holds_the_array_and_not_its_list(comm):
    for _ in range(6):
        sent, total = [np.full(4, RANK + 1.0), MPI.DOUBLE], np.zeros(4)
        request, array = comm.Iallreduce(sent, total), weakref.ref(sent[0])
        sent.clear()
        assert array() is not None
        request.Wait()
        assert (total == TOTAL + SIZE).all()


def test_a_repeated_call_keeps_a_bytearray_from_moving(comm):
    for turn in range(6):
        room = bytearray(3 * SIZE)
        request = comm.Iallgather(bytes([turn, RANK, 7]), room)
        with pytest.raises(BufferError):
            room.extend(bytes(1000))
        request.Wait()
        assert list(room) == [each for rank in RANKS for each in (turn, rank, 7)]
    with pytest.raises((ValueError, BufferError), match="read-only"):
        comm.Allgather(bytes(3), bytes(3 * SIZE))


def test_a_view_that_a_halo_leaves_is_checked_each_time(comm):
    ring, whole = comm.Create_cart([SIZE], [True]), np.zeros(4)
    for _ in range(6):
        ring.Neighbor_allgather(np.ones(2), [whole[:2], 2, MPI.DOUBLE])
    with pytest.raises(ValueError, match="too small"):
        ring.Neighbor_allgather(np.ones(2), [np.zeros(2), 2, MPI.DOUBLE])
    ring.Free()
    assert whole.tolist() == [1] * 4


def test_scalars_and_zero_dimensions(comm):
    for own in np.array(RANK, "f4"), np.float32(RANK), np.float32(RANK):
        result = np.array(-1, "f4")
        comm.Allreduce(own, result)
        assert result == TOTAL


def test_unaligned_arrays(comm):
    for _ in range(2):
        values, result = (np.zeros(8 * 300 + 1, "u1")[1:].view("f8") for _ in "12")
        values[:] = RANK
        comm.Allreduce(values, result)
        assert (result == TOTAL).all()


def test_every_predefined_datatype_means_the_same_on_both_paths(comm):
    def is_dense(datatype):
        with suppress(MPI.Exception):  # Open MPI 4 has names for some that it lacks.
            return datatype and datatype.size == datatype.extent

    for name, datatype in sorted(vars(MPI).items()):
        if isinstance(datatype, MPI.Datatype) and is_dense(datatype):
            for _ in range(2):
                values = np.full(2 * datatype.size, RANK, "u1")
                bcast = partial(as_bound_call, comm, "Bcast") if RANK == 0 else comm.Bcast
                bcast([values, 2, datatype], LAST)
                assert (values == LAST).all(), name


# ---- Arrays with gaps ----

VIEWS = [
    lambda a: a[:, 0],
    lambda a: a[::-1, ::-1],
    lambda a: a[1::2, 1:3],
    lambda a: a.T[::2],
    lambda a: a[:0, ::2],
]


@pytest.mark.parametrize("view", VIEWS)
def test_strided_arrays_leave_their_gaps_alone(comm, view):
    def grid(rank):
        return np.arange(24.0).reshape(6, 4) + 100 * rank

    values, expected = grid(RANK), grid(RANK)
    comm.Bcast(view(values), LAST)
    view(expected)[...] = view(grid(LAST))
    assert_same(values, expected)

    values = grid(RANK)
    comm.Allreduce(MPI.IN_PLACE, view(values))
    view(expected)[...] = sum(view(grid(rank)) for rank in RANKS)
    assert_same(values, expected)

    gathered = np.empty((SIZE, *view(values).shape))
    comm.Iallgather(view(grid(RANK)), gathered).Wait()
    assert_same(gathered, np.stack([view(grid(rank)) for rank in RANKS]))


def test_a_strided_output_keeps_what_the_call_does_not_write(comm):
    result = np.full((2 * SIZE, 2), -1.0)
    comm.Allgatherv(np.array([float(RANK)]), [result[:, 1], (1, 2)])
    assert result.ravel().tolist() == [each for rank in RANKS for each in (-1, rank, -1, -1)]
    comm.Exscan(np.ones(2 * SIZE), result[:, 0])
    assert (result[:, 0] == (RANK or -1)).all()


def test_broadcast_arrays_and_strided_tensors(comm):
    result = np.zeros((3, 2))
    comm.Allreduce(np.broadcast_to(float(RANK), 3), Tensor(result[:, 1]))
    assert result.tolist() == [[0, TOTAL]] * 3


def test_a_reduction_from_one_kind_of_gaps_to_another(comm, commit):
    every_other = commit(MPI.DOUBLE.Create_resized(0, 16))
    values, result = np.arange(66.0).reshape(3, 22) + RANK, np.zeros(66)
    comm.Allreduce(values[:, ::2], [result, every_other])
    assert_same(result[::2], np.arange(0, 66, 2) * SIZE + TOTAL)
    assert not result[1::2].any()


# ---- Types that MPI has no name for ----


@pytest.mark.parametrize(
    "dtype",
    [
        [("id", "i2"), ("place", "f8", 3)],
        np.dtype([("id", "i1"), ("mass", "f8")], align=True),
        "M8[s]",
        "m8[ns]",
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.bfloat16,
        ">f8",
        ">i2",
        "S3",
        "U2",
        np.longdouble,
    ],
    ids=str,
)
def test_any_plain_dtype_moves(comm, dtype):
    everyones = np.arange(5 * SIZE).astype(dtype)
    for _ in range(2):
        result = np.zeros_like(everyones)
        comm.Allgather(everyones[5 * RANK :][:5], result)
        assert_same(result, everyones)
        comm.Scatterv([everyones, [2] * SIZE], result[:2], LAST)
        assert_same(result[:2], everyones[2 * RANK :][:2])


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        (">f8", "big-endian float64"),
        ("M8[s]", "datetime64"),
        ("m8[s]", "timedelta64"),
        ("i4,i4", "structured"),
        ("U1", "str"),
    ],
)
def test_reductions_refuse_them_by_name(comm, dtype, name):
    with pytest.raises(TypeError, match=f"dtype {name}.* lacks"):
        comm.Allreduce(MPI.IN_PLACE, np.zeros(3, dtype))


def test_naming_a_datatype_does_not_hide_the_byte_order(comm):
    swapped, native = np.ones(3, ">f8"), np.ones(3)
    for pair in (swapped, native), (native, swapped):
        with pytest.raises(TypeError, match="dtype big-endian float64 lacks"):
            comm.Allreduce(*([each, MPI.DOUBLE] for each in pair))


def test_times_in_different_units_do_not_mix(comm):
    with pytest.raises(ValueError, match=r"datetime64\[ns\], expected sendbuf's datetime64\[s\]"):
        comm.Allgather(np.zeros(1, "M8[s]"), np.zeros(SIZE, "M8[ns]"))


# ---- Derived datatypes ----


@pytest.mark.parametrize("users", [RANKS, [0], [LAST]], ids=["all", "first", "last"])
def test_a_derived_datatype_on_some_ranks(comm, commit, users):
    column = commit(MPI.DOUBLE.Create_vector(5, 1, 3))
    for run, expected in (
        (lambda buffer: comm.Bcast(buffer, LAST), LAST),
        (lambda buffer: comm.Allreduce(MPI.IN_PLACE, buffer), TOTAL),
    ):
        grid, plain = np.full((5, 3), float(RANK)), np.full(5, float(RANK))
        run([grid.ravel()[1:2], 1, column] if RANK in users else plain)
        if RANK in users:
            assert grid.tolist() == [[RANK, expected, RANK]] * 5
        else:
            assert (plain == expected).all()


def test_resized_columns(comm, commit):
    vector = commit(MPI.INT.Create_vector(4, 1, SIZE))
    column = commit(vector.Create_resized(0, 4))
    grid = np.arange(4 * SIZE, dtype="i").reshape(4, SIZE)
    own, result = np.zeros(4, "i"), np.zeros_like(grid)
    comm.Scatter([grid, 1, column], own, LAST)
    assert_same(own, grid[:, RANK])
    comm.Allgatherv(own, [result, [1] * SIZE, list(RANKS)[::-1], column])
    assert_same(result, grid[:, ::-1])
    result[:, RANK] = own
    comm.Allgather(MPI.IN_PLACE, [result, 1, column])
    assert_same(result, grid)


def test_contiguous_and_reordering_datatypes(comm, commit):
    triple = commit(MPI.FLOAT.Create_contiguous(3))
    backwards = commit(MPI.FLOAT.Create_indexed([1, 1, 1], [2, 1, 0]))
    result = np.zeros(6, "f")
    comm.Allreduce([np.arange(6, dtype="f"), triple], [result, backwards], MPI.MAX)
    assert result.tolist() == [2, 1, 0, 5, 4, 3]


def test_a_struct_of_addresses_from_bottom(comm, commit):
    number, mass = np.array([RANK], "i"), np.array([RANK + 0.5])
    addresses = [MPI.Get_address(each) for each in (number, mass)]
    both = commit(MPI.Datatype.Create_struct([1, 1], addresses, [MPI.INT, MPI.DOUBLE]))
    comm.Bcast([MPI.BOTTOM, 1, both], LAST)
    assert (number, mass) == (LAST, LAST + 0.5)


def test_a_datatype_may_be_freed_while_its_call_runs(comm):
    values, every_other = np.full(8, float(RANK)), MPI.DOUBLE.Create_vector(4, 1, 2).Commit()
    request = comm.Ibcast([values, 1, every_other], LAST)
    every_other.Free()
    request.Wait()
    assert values.tolist() == [LAST, RANK] * 4


def test_alltoallw_transposes_with_subarrays(comm, commit):
    whole = np.arange(6.0 * SIZE * SIZE).reshape(2 * SIZE, 3 * SIZE) * (1 + 1j)
    rows, columns = whole[2 * RANK :][:2].copy(), np.zeros((2 * SIZE, 3), complex)
    subarray = MPI.DOUBLE_COMPLEX.Create_subarray
    sent = [commit(subarray(rows.shape, (2, 3), (0, 3 * rank))) for rank in RANKS]
    received = [commit(subarray(columns.shape, (2, 3), (2 * rank, 0))) for rank in RANKS]
    comm.Alltoallw([rows, ([1] * SIZE, [0] * SIZE), sent], [columns, received])
    assert_same(columns, whole[:, 3 * RANK :][:, :3])


def test_counts_displacements_and_datatypes_are_read_by_index(comm):
    size, rank = comm.size, comm.rank
    by_rank = [*reversed(range(size))]
    counts, starts = dict.fromkeys(by_rank, 2), {each: 2 * each for each in by_rank}
    comm.Scatterv([np.arange(2.0 * size), counts, starts, MPI.DOUBLE], part := np.zeros(2))
    assert part.tolist() == [2 * rank, 2 * rank + 1]
    places = counts, {each: 16 * each for each in by_rank}, dict.fromkeys(by_rank, MPI.DOUBLE)
    comm.Alltoallw([np.arange(2.0 * size), *places], [found := np.zeros(2 * size), *places])
    assert found.tolist() == part.tolist() * size


def test_a_subclass_gives_its_own_items_as_displacements(comm):
    class Reversed(list):
        def __getitem__(self, index):
            return super().__getitem__(-1 - index)

    found = np.zeros(comm.size)
    comm.Allgatherv(np.full(1, 1.0 * comm.rank), [found, 1, Reversed(range(comm.size)), MPI.DOUBLE])
    assert found.tolist() == [*reversed(range(comm.size))]


def test_in_place_may_come_as_an_address(comm):
    in_place = MPI.buffer.fromaddress(int(MPI.IN_PLACE), 0)
    comm.Allreduce([in_place, 2, MPI.DOUBLE], total := np.ones(2))
    assert total.tolist() == [comm.size] * 2


@pytest.mark.parametrize("rest", [[2, MPI.DOUBLE], [0, MPI.DOUBLE], [MPI.DOUBLE]])
def test_in_place_in_a_list_takes_the_first_block(comm, rest):
    values = np.arange(2.0 * comm.size)
    comm.Reduce_scatter_block([MPI.IN_PLACE, *rest], values[:2])
    assert values[:2].tolist() == [comm.size * 2 * comm.rank, comm.size * (2 * comm.rank + 1)]


@needs_peers
def test_the_blocks_after_the_first_must_lie_in_the_array(comm):
    with pytest.raises(MPI.Exception, match="recvbuf is too small"):
        comm.Reduce_scatter_block([MPI.IN_PLACE, 2, MPI.DOUBLE], np.ones(2 * comm.size - 1)[:2])


def test_one_displacement_for_all_may_lead_backwards(comm):
    found = np.zeros(comm.size)
    comm.Allgatherv(np.full(1, 1.0 * comm.rank), [found[-1:], 1, -1, MPI.DOUBLE])
    assert found.tolist() == [*reversed(range(comm.size))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("base", "pack"), [(ctypes.Structure, 0), (ctypes.Structure, 1), (ctypes.Union, 0)]
)
def test_ctypes_records_with_padding_give_no_warning(comm, base, pack):
    class Record(base):
        _layout_, _pack_ = "ms", pack
        _fields_ = (("flag", ctypes.c_byte), ("number", ctypes.c_double))

    own, gathered = Record(number=comm.rank), (Record * comm.size)()
    comm.Allgather([own, MPI.BYTE], [gathered, MPI.BYTE])
    assert [each.number for each in gathered] == [*range(comm.size)]


@pytest.mark.filterwarnings("error")
def test_ctypes_wide_characters_and_bit_fields(comm):
    class Flags(ctypes.Structure):
        _fields_ = (("bits", ctypes.c_int, 3), ("number", ctypes.c_double))

    text, flags = ctypes.create_unicode_buffer(f"é{comm.rank:3}"), Flags(3, comm.rank + 1)
    comm.Bcast(text)
    comm.Bcast([flags, MPI.BYTE])
    assert (text.value, flags.bits, flags.number) == ("é  0", 3, 1)
