"""MINLOC and MAXLOC, long double and users' ops."""

import ctypes
import threading
import time
from functools import partial, reduce

import numpy as np
import pytest
from cases import LAST, RANK, RANKS, SIZE, as_bound_call, assert_same, comm_with
from mpi4py import MPI

pytestmark = pytest.mark.mpi

PRIME = 10_007


@pytest.fixture
def comm():
    comm = comm_with()
    before = comm.stats().handed_to_mpi
    yield comm
    assert comm.stats().handed_to_mpi == before


def check_all_reductions(comm, everyones, combine, op, wrap=lambda array: array):
    """`everyones[rank]` has a multiple of SIZE operands. One rank takes the checks in Python."""
    prefixes = [reduce(combine, everyones[: rank + 1]) for rank in RANKS]
    own, share = everyones[RANK], len(everyones[0]) // SIZE
    for method, root, expected in [
        ("Allreduce", [], prefixes[LAST]),
        ("Reduce", [SIZE // 2], prefixes[LAST]),
        ("Scan", [], prefixes[RANK]),
        ("Exscan", [], prefixes[RANK - 1]),
        ("Reduce_scatter_block", [], prefixes[LAST][RANK * share :][:share]),
    ]:
        has_result = {"Reduce": RANK == SIZE // 2, "Exscan": RANK > 0}.get(method, True)
        call = partial(as_bound_call, comm, method) if RANK == 1 else getattr(comm, method)
        result, in_place = np.zeros_like(expected), own.copy()
        call(wrap(own), wrap(result), op, *root)
        sent = wrap(own) if method == "Reduce" and not has_result else MPI.IN_PLACE
        getattr(comm, f"I{method.lower()}")(sent, wrap(in_place), op, *root).Wait()
        if has_result:
            assert_same(result, expected, method)
            assert_same(in_place[: len(expected)], expected, f"{method} in place")


@pytest.mark.parametrize(
    ("datatype", "code"),
    [
        (MPI.FLOAT_INT, "f"),
        (MPI.DOUBLE_INT, "d"),
        (MPI.LONG_INT, "l"),
        (MPI.TWOINT, "i"),
        (MPI.SHORT_INT, "h"),
        (MPI.LONG_DOUBLE_INT, "g"),
    ],
    ids=list("fdlihg"),
)
@pytest.mark.parametrize(("op", "beats"), [(MPI.MINLOC, np.less), (MPI.MAXLOC, np.greater)])
def test_minloc_and_maxloc_give_ties_to_the_lowest_index(comm, op, beats, datatype, code):
    def combine(left, right):
        is_tie = left["value"] == right["value"]
        wins = np.where(
            is_tie, left["index"] < right["index"], beats(left["value"], right["value"])
        )
        result = right.copy()
        result[wins] = left[wins]
        return result

    for count in 1, 3001:
        random = np.random.default_rng(count)
        pairs = np.zeros((SIZE, count * SIZE), np.dtype([("value", code), ("index", "i")], True))
        for field in "value", "index":
            pairs[field] = random.integers(-3, 4, pairs.shape)
        check_all_reductions(comm, pairs, combine, op, lambda array: [array, datatype])


@pytest.mark.parametrize("op", [MPI.MINLOC, MPI.MAXLOC])
def test_the_nan_with_the_lowest_index_beats_every_number(comm, op):
    """In element i, the ranks whose bits are set in i have a NaN. Indices fall as ranks rise."""
    pairs = np.zeros(1 << SIZE, np.dtype([("value", "f8"), ("index", "i")], True))
    pairs["value"] = np.where(np.arange(1 << SIZE) >> comm.rank & 1, np.nan, comm.rank)
    pairs["index"] = -comm.rank
    comm.Allreduce(MPI.IN_PLACE, [pairs, MPI.DOUBLE_INT], op)
    assert np.isnan(pairs["value"][1:]).all()
    assert pairs["index"][1:].tolist() == [1 - i.bit_length() for i in range(1, 1 << SIZE)]


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_long_double_keeps_its_precision(comm, dtype):
    large = dtype(2) ** (np.finfo(dtype).nmant - 7)
    everyones = np.random.default_rng(0).integers(0, 9, (SIZE, 501 * SIZE)).astype(dtype) + large
    check_all_reductions(comm, everyones, np.add, MPI.SUM)
    if dtype is np.longdouble:
        check_all_reductions(comm, everyones, np.maximum, MPI.MAX)


def test_a_users_op_on_plain_arrays(comm):
    def greatest_divisor(left, right, datatype):
        assert datatype.typestr == "i8"
        np.gcd(np.frombuffer(left, "i8"), right := np.frombuffer(right, "i8"), out=right)

    op = MPI.Op.Create(greatest_divisor, commute=True)
    for count in 1, 2001, 16_001 // SIZE:
        everyones = 6 * np.random.default_rng(0).integers(1, 9, (SIZE, count * SIZE))
        check_all_reductions(comm, everyones, np.gcd, op)
    op.Free()


@pytest.mark.parametrize("padding", [0, 2])
@pytest.mark.parametrize("algo", [None, "ring"])
def test_an_op_that_does_not_commute_goes_in_rank_order(algo, padding):
    """Products of 3 by 3 matrices."""

    def combine(left, right):
        result = np.zeros_like(right)
        matrices = [each[:, :9].reshape(-1, 3, 3) for each in (left, right)]
        result[:, :9] = (np.matmul(*matrices) % PRIME).reshape(-1, 9)
        return result

    def multiply(left, right, datatype):
        assert datatype == matrix
        left, right = (np.frombuffer(each, "i8").reshape(-1, 9 + padding) for each in (left, right))
        right[:] = combine(left, right)

    comm, op = comm_with(algo=algo), MPI.Op.Create(multiply)
    nine = MPI.INT64_T.Create_contiguous(9)
    matrix = nine.Create_resized(0, 8 * (9 + padding)).Commit()
    for count in 1, 101:
        everyones = np.random.default_rng(0).integers(PRIME, size=(SIZE, count * SIZE, 9 + padding))
        everyones[..., 9:] = 0
        check_all_reductions(comm, everyones, combine, op, lambda array: [array, matrix])
    assert not comm.stats().handed_to_mpi
    for each in op, nine, matrix:
        each.Free()


@pytest.mark.parametrize("algo", [None, "ring"])
@pytest.mark.parametrize("blocking", [True, False])
def test_a_users_op_gets_the_whole_vector_wherever_it_does_under_mpi(algo, blocking):
    """As Heat's argmax needs: the first half has the values, and the second their indices."""

    def argmax(left, right, _):
        left, right = (np.frombuffer(each).reshape(2, -1) for each in (left, right))
        right[:] = np.where(left[0] > right[0], left, right)

    def reduced(comm, own):
        arguments = MPI.IN_PLACE, (result := np.stack(own)), op
        comm.Allreduce(*arguments) if blocking else comm.Iallreduce(*arguments).Wait()
        return result

    comm, op = comm_with(algo=algo), MPI.Op.Create(argmax, commute=True)
    for count in 7680, 7680, 53_760, 53_760:  # Any piece that MPI makes is of even length.
        values = np.random.default_rng(0).random((SIZE, count))
        own, expected = [values[RANK], np.full(count, RANK)], [values.max(0), values.argmax(0)]
        before = comm.stats().handed_to_mpi
        ours, theirs = reduced(comm, own), reduced(MPI.COMM_WORLD, own)
        ran_here = comm.stats().handed_to_mpi == before
        assert ran_here or count > 7680
        assert_same(ours, np.stack(expected) if ran_here else theirs)
    op.Free()


def test_a_users_op_takes_characters(comm):
    def latest(left, right, datatype):
        assert datatype == MPI.CHAR
        np.maximum(np.frombuffer(left, "u1"), right := np.frombuffer(right, "u1"), out=right)

    op, letter = MPI.Op.Create(latest, commute=True), bytes([ord("A") + RANK])
    for letters in np.array([letter] * 3), ctypes.create_string_buffer(letter * 3, 3):
        comm.Allreduce(MPI.IN_PLACE, letters, op)
        assert bytes(letters) == bytes([ord("A") + LAST]) * 3
    op.Free()


def test_a_quadruple_precision_real_is_not_taken_for_a_long_double():
    comm = comm_with()
    one = np.array([0, 0x3FFF << 48], np.uint64)
    try:
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, [theirs := one.copy(), MPI.REAL16])
    except (MPI.Exception, ValueError):
        pytest.skip("this MPI cannot add REAL16")
    comm.Allreduce(MPI.IN_PLACE, [ours := one.copy(), MPI.REAL16])
    assert_same(ours, theirs)


def test_a_users_op_on_a_vector_beyond_buffer_size_is_counted():
    def add(left, right, _):
        np.frombuffer(right)[:] += np.frombuffer(left)

    comm, op = comm_with(buffer_size=54_321), MPI.Op.Create(add, commute=True)
    comm.Allreduce(MPI.IN_PLACE, total := np.ones(10_000), op)
    comm.Iallreduce(MPI.IN_PLACE, total, op).Wait()
    comm.Allreduce(op=op, recvbuf=total, sendbuf=MPI.IN_PLACE)
    op.Free()
    assert (total == SIZE**3).all()
    assert list(comm.stats().handed_to_mpi.values()) == [3]


def test_the_datatype_of_a_users_op_may_be_freed_while_its_call_runs(comm):
    def add(left, right, datatype):
        assert datatype.size == 16
        np.frombuffer(right)[:] += np.frombuffer(left)

    op, pair = MPI.Op.Create(add, commute=True), MPI.DOUBLE.Create_contiguous(2).Commit()
    request = comm.Iallreduce(MPI.IN_PLACE, [total := np.ones(2000), pair], op)
    pair.Free()
    request.Wait()
    op.Free()
    assert (total == SIZE).all()


def test_minloc_of_another_datatype_is_left_to_mpi():
    comm = comm_with()
    before = sum(comm.stats().handed_to_mpi.values())
    with pytest.raises(MPI.Exception) as caught:
        comm.Allreduce(MPI.IN_PLACE, np.ones(2, complex), MPI.MINLOC)
    assert caught.value.Get_error_class() == MPI.ERR_OP
    assert sum(comm.stats().handed_to_mpi.values()) == before + 1


@pytest.mark.parametrize(("ours", "count"), [(True, 10), (True, 400_000), (False, 10)])
def test_a_slow_op_in_a_nonblocking_call_while_the_program_makes_light_mpi_calls(ours, count):
    """They keep the GIL, and on some MPIs take the lock under which MPI runs ops."""

    def add(left, right, _):
        time.sleep(0.002)
        np.frombuffer(right)[:] += np.frombuffer(left)

    comm, op = comm_with(), MPI.Op.Create(add, commute=True)
    key, total = MPI.Datatype.Create_keyval(), np.ones(count)
    request = (comm if ours else MPI.COMM_WORLD).Iallreduce(MPI.IN_PLACE, total, op)
    until = time.monotonic() + 0.15  # The watchdog looks once in this time.
    while time.monotonic() < until:
        MPI.INT.Get_attr(key)
    request.Wait()
    op.Free()
    MPI.Datatype.Free_keyval(key)
    assert (total == SIZE).all()


def test_a_wait_lets_a_background_thread_finish_an_op_of_mpis_own_call(comm):
    """The watchdog's polls run it, on MPICH under a lock that the wait's test needs."""
    started = threading.Event()

    def add(left, right, _):
        started.set()
        time.sleep(0.02)
        np.frombuffer(right)[:] += np.frombuffer(left)

    op, total = MPI.Op.Create(add, commute=True), np.ones(1)
    request = MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, total, op)
    started.wait(0.3)
    request.Wait()
    op.Free()
    assert total == SIZE


def test_an_op_from_a_bare_handle(comm):
    def add(left, right, _):
        np.frombuffer(right)[:] += np.frombuffer(left)

    op = MPI.Op.Create(add, commute=True)
    check_all_reductions(comm, np.ones((SIZE, 3 * SIZE)), np.add, MPI.Op.fromhandle(op.handle))
    op.Free()
