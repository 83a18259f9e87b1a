"""A bad argument raises on its own rank before any byte moves, and the communicator goes on."""

import pickle

import numpy as np
import pytest
from cases import METHODS, RANK, SIZE, Case, comm_with, few_ranks
from mpi4py import MPI

import hccl_mpi

pytestmark = [pytest.mark.mpi, few_ranks]

A, B, MANY = np.ones(4, "f"), np.full(4, 7, "f"), np.full(4 * SIZE, 7, "f")
FROZEN = np.frombuffer(bytes(16), "f")
FOURS, STARTS, FLOATS = [4] * SIZE, list(range(0, 4 * SIZE, 4)), [MPI.FLOAT] * SIZE

BAD_VALUES = [
    ("Allreduce", ([A, "?!"], B), "expected a type code"),
    ("Alltoallw", ([MANY, None, [0] * SIZE, [MPI.BYTE] * SIZE], MANY), "only one of counts and"),
    ("Bcast", (B, SIZE), f"root is {SIZE}, expected 0 to {SIZE - 1}"),
    ("Reduce", (A, B, MPI.SUM, -1), "root is -1, expected 0 to"),
    ("Gather", (A, MANY, 1 << 70), f"root is {1 << 70}, expected 0 to"),
    ("Allreduce", (A, FROZEN), "recvbuf is read-only, expected a writable buffer"),
    ("Allreduce", (MPI.IN_PLACE, [bytes(16), MPI.FLOAT]), "recvbuf is read-only"),
    ("Allreduce", (np.float32(1), np.float32(0)), "recvbuf is read-only"),
    ("Allreduce", (A, B[:3]), "recvbuf has 3 elements, expected 4 as in sendbuf"),
    ("Allreduce", (A[:3], B), "recvbuf has 4 elements, expected 3 as in sendbuf"),
    ("Allreduce", (A, [B[:3], 4]), "recvbuf is too small: it has 12 bytes, .* 0 to 16"),
    ("Allreduce", (A, [B, (4, 1)]), "recvbuf is too small"),
    ("Allreduce", ([A, 1 << 70], B), "sendbuf is too small"),
    ("Allreduce", ([A, -1], B), "sendbuf has the count -1, expected 0 or more"),
    ("Allreduce", (A, B.view("i")), "recvbuf has dtype int32, expected sendbuf's float32"),
    ("Allreduce", (B, B[:]), "sendbuf overlaps recvbuf, expected .*MPI.IN_PLACE"),
    ("Allreduce", (B[:3], B[1:]), "sendbuf overlaps recvbuf"),
    ("Allgather", (MANY[-4:], MANY), "sendbuf overlaps recvbuf"),
    ("Allreduce", (A, B, MPI.BAND), "op is BAND, which sendbuf's dtype float32 lacks; .* SUM"),
    ("Allreduce", (A, B, MPI.REPLACE), "op is MPI.REPLACE, expected one that reduces"),
    ("Allreduce", (A, B, MPI.OP_NULL), "op is MPI.OP_NULL, expected one that reduces"),
    ("Allreduce", ([A], B), "sendbuf is a list of 1 items"),
    ("Allreduce", ([A, MPI.DATATYPE_NULL], B), "sendbuf has the null datatype"),
    ("Allreduce", ([A, "nonsense"], B), "sendbuf names the datatype 'nonsense'"),
    ("Bcast", ([B[:3], MPI.DOUBLE], RANK), "buf has 12 bytes, expected a multiple of .* 8"),
    ("Bcast", ([None, 4, MPI.FLOAT], RANK), "buf has no buffer, but a count of 4"),
    ("Allgather", (A[:2], MANY), "recvbuf has 4 elements.*, expected 2"),
    ("Scatter", (MANY, A[:2], RANK), "recvbuf has 2 elements.*, expected 4"),
    ("Allgatherv", (A, [MANY, [*FOURS, 4]]), f"recvbuf has {SIZE + 1} counts, expected {SIZE}"),
    ("Allgatherv", (A, [MANY, [-4] * SIZE]), "recvbuf has the count -4"),
    ("Allgatherv", (A, [MANY[1:], FOURS]), "recvbuf is too small"),
    ("Allgatherv", (A, [MANY, (FOURS, [-1, *STARTS[1:]])]), "recvbuf .* bytes -4 to 12"),
    ("Alltoallw", (MPI.IN_PLACE, [MANY, FOURS, STARTS, []]), f"recvbuf .* {SIZE} datatypes"),
    ("Alltoallw", (MPI.IN_PLACE, [MANY[1:], [4 * SIZE] * SIZE, STARTS, FLOATS]), "too small"),
    ("Reduce_scatter", (MANY, A, [5] * SIZE), f"sendbuf has {4 * SIZE} elements, expected"),
    ("Reduce_scatter", (MPI.IN_PLACE, MANY), "recvcounts is None, expected a count"),
    ("Reduce_scatter", (MANY, FROZEN), "recvbuf is read-only"),
    ("Reduce_scatter", (MANY, A, None, MPI.BAND), "op is BAND"),
    ("AlltoAllVC", (A, [[1] * (SIZE + 1)], MANY), f"counts has shape .* {SIZE} by {SIZE}"),
    ("AlltoAllVC", (A, np.ones((SIZE, SIZE)), MANY), "counts has .* dtype float64"),
]
if SIZE > 1:
    BAD_VALUES += [
        ("Bcast", (FROZEN, (RANK + 1) % SIZE), "buf is read-only"),
        ("Alltoall", (MPI.IN_PLACE, MANY[1:]), f"expected a multiple of the {SIZE} ranks"),
        ("Allgatherv", (A, [MANY, (FOURS, [0] * SIZE)]), "recvbuf has overlapping blocks"),
    ]

BAD_TYPES = [
    ("Bcast", (B, "0"), "root is '0', expected an integer"),
    ("Bcast", (B, None), "root is None, expected an integer"),
    ("Allreduce", (A, B, "sum"), "op is 'sum', expected an MPI.Op"),
    ("Allreduce", (A, B, None), "op is None, expected an MPI.Op"),
    ("Allreduce", (A.astype(object), B), "sendbuf has dtype object, expected plain data"),
    ("Bcast", (np.zeros(2, "i4,O"), RANK), "buf has dtype .*, expected plain data"),
    ("Bcast", (memoryview(np.zeros(2, "f8,O")), RANK), "buf has dtype .*, expected plain data"),
    ("Allreduce", (1.5, B), "sendbuf is of type float, expected an array"),
    ("Bcast", ("text", RANK), "buf is of type str, expected an array"),
    ("Allreduce", ([1.0, 2.0, 3.0, 4.0], B), "sendbuf is of type float, expected an array"),
    ("Allreduce", (A, None), "recvbuf is None, expected a buffer"),
    ("Allreduce", (A, MPI.IN_PLACE), "recvbuf is MPI.IN_PLACE, expected a buffer"),
    ("Allreduce", ([A, 4.0], B), "sendbuf has the count 4.0, expected an integer"),
    ("Allreduce", ([A, 4, float], B), "sendbuf has the datatype <class 'float'>, expected"),
    ("Allgatherv", (A, [MANY, [4.0] * SIZE]), r"recvbuf has the counts \[4.0.*, expected integers"),
    ("Allgatherv", (A, [MANY, np.full(SIZE, 4.0)]), "recvbuf has the counts .*expected integers"),
]
if SIZE > 1:
    BAD_TYPES.append(("Reduce", (MPI.IN_PLACE, B, MPI.SUM, (RANK + 1) % SIZE), "sendbuf is MPI.IN"))


@pytest.fixture(scope="module")
def comm():
    """With cached plans, so that the C entry sees the bad calls first."""
    comm = comm_with()
    for method in METHODS:
        for in_place in False, True:
            Case(method, 4, in_place=in_place).run(comm)
    return comm


@pytest.mark.parametrize(
    ("kind", "method", "arguments", "message"),
    [(ValueError, *row) for row in BAD_VALUES] + [(TypeError, *row) for row in BAD_TYPES],
)
def test_it_is_refused(comm, kind, method, arguments, message):
    calls = comm.stats().calls
    for name in method, f"I{method.lower()}", f"{method}_init":
        with pytest.raises(kind, match=f"(?s){method}: .*{message}") as caught:
            getattr(comm, name)(*arguments)
        assert isinstance(caught.value, hccl_mpi.HcclError)
        assert isinstance(caught.value, MPI.Exception)
    assert (A == 1).all() and (B == 7).all() and (MANY == 7).all()
    assert comm.stats().calls == calls
    assert comm.status == "ready"


def test_one_ranks_refused_call_does_not_count(comm):
    if RANK == 0:
        with pytest.raises(ValueError):
            comm.Allreduce(A, FROZEN)
    Case("Allreduce", 4).run(comm)


def test_wrong_parameters_are_pythons_type_error(comm):
    for arguments, keywords in (
        ((A,), {}),
        ((A, B, MPI.SUM, 0), {}),
        ((A, B), {"root": 0}),
        ((A, B), {"sendbuf": A}),
    ):
        with pytest.raises(TypeError, match="Allreduce"):
            comm.Allreduce(*arguments, **keywords)


def test_errors_have_mpis_class_and_survive_pickling(comm):
    with pytest.raises(MPI.Exception) as caught:
        comm.Bcast(B, SIZE)
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert error.Get_error_class() == MPI.ERR_ROOT
        assert (error.code, str(error)) == (1, caught.value.Get_error_string())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Allreduse", 8), "collective is 'Allreduse', expected one of Allreduce"),
        (("Allreduce", -8), "nbytes is -8"),
        (("Allreduce", "1M"), "nbytes is '1M', expected an integer"),
    ],
)
def test_explain_refuses(comm, arguments, message):
    with pytest.raises(hccl_mpi.HcclError, match=message):
        comm.explain(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1,), r"shape is \(-1,\)"),
        ((1.5,), "1.5"),
        ((3, object), "dtype is object"),
        ((3, "nonsense"), "nonsense"),
        (((1 << 40, 1 << 40),), "shape is .*expected"),
    ],
)
def test_empty_refuses(comm, arguments, message):
    with pytest.raises(hccl_mpi.HcclError, match=message):
        comm.empty(*arguments)
