"""The lower-case collectives give what mpi4py's own give."""

import copy
import gc
import json
import operator
import pickle
import time
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from mpi4py import MPI

import hccl_mpi
from hccl_mpi.api.base_comm import counterparts
from hccl_mpi.api.objects import reductions

pytestmark = pytest.mark.mpi

plain = MPI.Intracomm(MPI.COMM_WORLD)
rank, size = plain.rank, plain.size


class Tagged(np.ndarray):
    pass


class Celsius(float):
    pass


@pytest.fixture(scope="module")
def comm():
    return hccl_mpi.Comm(plain)


def describe(value):
    if isinstance(value, np.ndarray):
        flags = value.flags.writeable, value.flags.f_contiguous
        dtype = value.dtype, value.dtype.metadata
        return type(value), dtype, value.shape, flags, value.tolist()
    if isinstance(value, list | tuple):
        return type(value), [describe(each) for each in value]
    return type(value), repr(value)


def read_only(array):
    array.flags.writeable = False
    return array


GRID = np.arange(60.0).reshape(6, 10)
OBJECTS = [
    None,
    0.1,
    "text",
    GRID,
    b"x" * 236,  # With marshal's own bytes, either side of what a header holds.
    b"x" * 237,
    bytearray(200),
    np.arange(29.0),  # The same with its shape.
    np.arange(30.0),
    GRID[:2, :3].copy("F"),
    np.ones((1,) * 31, "q"),
    np.array([1 + 2j], "F"),
    np.arange(4, dtype=np.dtype("i4", metadata={"unit": "m"})),
    {"name": "é\udc80", 2: [(True, None), -(2**70)], (): b""},
    "\U0001f600" * 100,
    [Celsius(1), np.float64(2)],
    OrderedDict(a=1),
    *(True, 2**63 - 1, 2**63, np.float64("-inf"), np.int64(-(2**63)), np.longlong(3)),
    np.asfortranarray(GRID),
    GRID[:, ::3],
    -0.0,
    GRID.astype(">i4"),
    GRID.view(Tagged),
    read_only(GRID.copy()),
    np.array(7),
    np.zeros((0, 3)),
    np.array([None, "a"]),
    np.arange(3).astype("datetime64[s]"),
    bytes(range(256)) * 300,
]


@pytest.mark.parametrize("mixed", [False, True])
def test_moves(comm, mixed):
    def of(number, sender):
        return OBJECTS[(number + mixed * sender) % len(OBJECTS)]

    def travelled(value):
        return describe(MPI.pickle.loads(MPI.pickle.dumps(value)))

    for number in range(len(OBJECTS)):
        root, own = number % size, of(number, rank)
        everyone = [of(number, sender) for sender in range(size)]
        expected = list, [travelled(each) for each in everyone]
        assert describe(comm.bcast(own, root)) == travelled(everyone[root])
        assert describe(comm.allgather(own)) == expected
        gathered = comm.gather(own, root=root)
        assert describe(gathered) == expected if rank == root else gathered is None
        assert describe(comm.scatter(iter(everyone), root)) == travelled(own)
        received = comm.alltoall([of(number + to, rank) for to in range(size)])
        assert describe(received)[1] == [travelled(of(number + rank, by)) for by in range(size)]
    assert not comm.stats().handed_to_mpi


def test_a_part_that_occurs_twice_is_still_one_object(comm):
    row, loop = [rank], {}
    loop["self"] = loop
    first, (second,) = comm.bcast([row, (row,)])
    assert first is second and first is not row and first == [0]
    assert all(each["self"] is each for each in comm.allgather(loop))


def test_results_share_no_memory(comm):
    own = np.full(100, rank)
    results = [
        comm.bcast(own),
        comm.scatter([own] * size),
        comm.allreduce(own),
        comm.scan(own),
        comm.exscan(own),
        *comm.allgather(own),
        *comm.alltoall([own] * size),
        *(comm.gather(own) or []),
        *([comm.reduce(own)] * (rank == 0)),
    ]
    before = describe(results)
    comm.allgather(np.full(100, -1))
    own[:] = -2
    assert describe(results) == before


def operands(r):
    """(rank r's operand, op)."""
    return [
        (0.1 * (r + 1) ** 7, MPI.SUM),
        (float("nan") if r == 1 else 1.0 * r, MPI.MAX),
        (2**62 + r, MPI.SUM),
        (-(2**63) * 10**r, MPI.PROD),
        ([1, 2.5, True, np.float64(3), np.int64(4)][r % 5], MPI.SUM),
        ([np.float32(1.5), Celsius(2)][r % 2], MPI.SUM),
        (Celsius(r), MPI.MIN),
        (r % 2 == 0, MPI.SUM),
        (Fraction(r, 3), MPI.LAND),
        (((r * 5) % 3, r), MPI.MINLOC),
        ([r] * 200 * (r % 2), MPI.SUM),
        ({r}, MPI.BOR),
        (str(r), lambda a, b: f"({a}{b})"),
        (1.0 + r, operator.sub),
        (GRID + r, MPI.SUM),
        (np.asfortranarray(GRID + r), MPI.SUM),
        (np.asfortranarray(GRID) if r % 2 else GRID, MPI.SUM),
        (np.full(9, 100 + r, np.int8), MPI.PROD),
        (np.arange(9) % (r + 2) == 0, MPI.SUM),
        (np.arange(9) << r, MPI.BXOR),
        (np.full(5, 2048 if r == 0 else 1, np.float16), MPI.SUM),
        ([GRID, GRID[0], 2][r % 3], MPI.SUM),
        (GRID.astype("f" if r else "i"), MPI.SUM),
        (GRID.view(Tagged), MPI.SUM),
        (np.array(r), MPI.SUM),
        (np.array([r % 3]), MPI.MAX),
        (GRID * (r % 3), np.maximum),
        (GRID + r, MPI.REPLACE),
    ]


@pytest.mark.parametrize("limits", ["usual", "none to gather", "none to fold"])
def test_reductions(comm, monkeypatch, limits):
    if limits != "usual":
        monkeypatch.setattr(reductions, "MOST_RANKS_TO_GATHER", 0)
    if limits == "none to fold":
        monkeypatch.setattr(reductions, "MOST_BYTES_TO_FOLD", -1)
    for number, (own, op) in enumerate(operands(rank)):
        expected, root = describe(plain.allreduce(own, op)), number % size
        assert describe(comm.allreduce(own, op)) == expected, number
        result = comm.reduce(own, op=op, root=root)
        assert describe(result) == expected if rank == root else result is None, number
        assert describe(comm.scan(own, op)) == describe(plain.scan(own, op)), number
        assert describe(comm.exscan(own, op=op)) == describe(plain.exscan(own, op)), number
    assert not comm.stats().handed_to_mpi


def test_a_scan_whose_op_changes_its_operand(comm):
    def add_in_place(left, right):
        return left.__iadd__(right)

    own = np.full(100, rank + 1)
    assert (comm.scan(own.copy(), add_in_place) == plain.scan(own.copy(), add_in_place)).all()


def test_like_arrays_reach_the_kernels():
    comm = hccl_mpi.Comm(plain)
    comm.allreduce(GRID)
    assert comm.stats().by_collective["Allreduce"].nbytes == GRID.nbytes


@pytest.mark.parametrize("operand", [1.0, 1], ids=["float", "int"])
def test_all_ranks_get_one_result_of_a_users_op(comm, operand):
    op = MPI.Op.Create(lambda a, b, datatype: rank)
    for each in op, lambda a, b: rank:
        assert comm.allreduce(operand, each) == (0 if size > 1 else operand)
    op.Free()


@pytest.mark.skipif(MPI.Query_thread() < MPI.THREAD_MULTIPLE, reason="needs threads")
@pytest.mark.parametrize("length", [1, 100_000])
def test_threads_may_make_their_first_scans_in_any_order(comm, length):
    comms = [comm.Dup() for _ in range(2)]

    def scans(number):
        time.sleep(0.05 * ((number + rank) % 2))
        return comms[number].scan([number] * length), comms[number].exscan(1)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(scans, range(2)))
    assert results == [([number] * length * (rank + 1), rank or None) for number in range(2)]
    for each in comms:
        each.Free()


def test_a_scan_does_not_meet_a_batch_of_another_thread(comm):
    received = np.zeros(256, "u1")
    send, receive = (np.ones(256, "u1"), (rank + 1) % size), (received, (rank - 1) % size)
    with ThreadPoolExecutor(1) as pool:
        early = rank == 0 and pool.submit(comm.batch_send_recv, [send], [receive])
        time.sleep(0.02)
        assert (comm.scan(np.ones(10_000)) == rank + 1).all()  # Long enough for the tree.
        early.result() if early else comm.batch_send_recv([send], [receive])
    assert received.all()


def test_the_programs_own_pickle_is_used(comm):
    MPI.pickle.__init__(lambda obj: json.dumps(obj).encode(), lambda got: json.loads(got.tobytes()))
    try:
        assert comm.allgather((rank,) * 200 ** (rank % 2))[0] == [0]
        assert comm.bcast((1, 2)) == [1, 2]
        assert type(comm.bcast(np.float64(2))) is float
    finally:
        MPI.pickle.__init__()


def test_a_finalizer_may_broadcast(comm):
    """As in pyMOR, where rank 0 tells the others which of their objects to drop."""

    class Handle:
        def __init__(self, number):
            self.number, self.cycle = number, self
            comm.bcast((number, [[each] for each in range(number % 60)]))

        def __del__(self):
            comm.bcast((self.number, None))

    count = 300
    if rank == 0:
        for number in range(count):
            Handle(number)
        assert gc.isenabled()
        gc.collect()
        comm.bcast(None)
    messages = [*iter(lambda: comm.bcast(None), None)] if rank else None
    assert not rank or sorted(number for number, _ in messages) == sorted(2 * [*range(count)])


def test_other_threads_may_collect_garbage_while_a_call_waits(comm):
    def look_during_the_call():
        time.sleep(0.1)
        return any(gc.isenabled() or time.sleep(0.005) for _ in range(20))  # Our checks pause it.

    with ThreadPoolExecutor(1) as pool:
        is_enabled = pool.submit(look_during_the_call)
        if rank == 0:
            time.sleep(0.3)
        comm.bcast(None)
    assert is_enabled.result() and gc.isenabled()


@pytest.mark.parametrize("reduces", [False, True])
def test_a_loop_of_calls_leaves_no_garbage(comm, reduces):
    cycle = [set()]
    cycle.append(cycle)
    gc.collect()
    for _ in range(4000):
        comm.allreduce(cycle, operator.add) if reduces else comm.bcast(cycle)
    assert gc.collect() < 6000


def test_an_argument_may_make_calls_as_it_is_read(comm):
    assert comm.alltoall(comm.allreduce(each) for each in range(size)) == [rank * size] * size


def test_an_op_cannot_start_a_call_between_the_steps(comm):
    def add(left, right):
        with pytest.raises(hccl_mpi.HcclError, match="during another lower-case collective"):
            comm.bcast(None)
        return left + right

    assert comm.allreduce(1, add) == size


def test_a_tuple_that_occurs_twice_stays_one_object(comm):
    first, second = comm.bcast([(float("nan"),)] * 2)
    assert first is second


def test_the_root_may_be_a_float(comm):
    root, data = size // 2, np.full(1, rank)
    comm.Bcast(data, size / 2)
    assert comm.bcast(rank, np.float32(size / 2)) == data[0] == root
    assert comm.scatter([[each] * 500 for each in range(size)], size / 2) == [rank] * 500
    assert comm.gather(rank, size / 2) == ([*range(size)] if rank == root else None)
    assert comm.reduce(1, root=size / 2) == (size if rank == root else None)


class Distributed:
    """Pickling it and unpickling it are collective."""

    comm = None

    def __init__(self, padding):
        self.padding = padding

    def __getstate__(self):
        self.comm.Barrier()
        return self.padding, self.comm.allgather(rank)

    def __setstate__(self, state):
        self.state = *state, self.comm.allgather(-rank), self.comm.bcast(rank, size - 1)


@pytest.mark.parametrize("length", [1, 1000])
def test_an_object_may_make_calls_while_it_is_pickled(comm, monkeypatch, length):
    monkeypatch.setattr(Distributed, "comm", comm)
    found = comm.allgather(Distributed(str(rank) * length))
    rest = [*range(size)], [*range(0, -size, -1)], size - 1
    assert [each.state for each in found] == [(str(each) * length, *rest) for each in range(size)]


def test_threads_may_share_a_communicator_of_one_rank(comm):
    alone = comm.Split(rank)
    lists = [[number] * 2000 for number in range(300)]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda each: alone.allreduce(each, operator.add), lists)] == lists
    alone.Free()


def test_a_table_of_methods_can_be_copied_and_pickled(comm):
    grid = comm.Create_cart([size])
    classes = type(comm), type(grid), counterparts[MPI.Intercomm], MPI.Comm, MPI.Prequest
    public = [getattr(cls, name) for cls in classes for name in dir(cls) if name[0] != "_"]
    methods = list(filter(callable, public))
    assert copy.deepcopy(methods) == methods == [*map(copy.copy, methods)]
    assert pickle.loads(pickle.dumps(methods)) == methods
    assert weakref.WeakMethod(comm.Barrier)() == comm.Barrier
    grid.Free()


def test_bad_arguments_leave_the_communicator_usable(comm):
    with pytest.raises(ValueError, match=f"expecting {size} items, got {size + 1}"):
        comm.alltoall([0] * (size + 1))
    for method in comm.bcast, comm.gather, comm.scatter, comm.reduce:
        with pytest.raises(MPI.Exception, match="root"):
            method([0] * size, root=size)
    assert comm.allreduce(1) == size


@pytest.mark.skipif(MPI.COMM_WORLD.size == 1, reason="one rank cannot disagree")
@pytest.mark.parametrize("operand", [1.0, np.ones(3)], ids=["float", "array"])
def test_differing_ops_are_a_mismatch(operand):
    own = hccl_mpi.Comm(MPI.COMM_WORLD)
    op = MPI.MAX if own.rank else MPI.SUM
    with pytest.raises(hccl_mpi.MismatchError, match="op: SUM on rank 0, MAX on rank"):
        own.allreduce(operand, op)
    own.resume()
    with pytest.raises(hccl_mpi.MismatchError, match="in reduce: op: SUM on rank 0, MAX on rank"):
        own.reduce(operand, op)
        own.barrier()  # Ranks that only sent raise here.
    own.resume()
    assert own.allreduce(1) == own.size
