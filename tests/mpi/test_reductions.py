"""Types, ops and reproducibility."""

import math
from contextlib import suppress
from functools import reduce

import ml_dtypes
import numpy as np
import pytest
from cases import (
    LAST,
    RANK,
    RANKS,
    SHARES_MEMORY,
    SIZE,
    OnDevice,
    assert_same,
    comm_with,
)
from mpi4py import MPI

from hccl_mpi.native.elements import KERNEL_TYPES

pytestmark = pytest.mark.mpi

UFUNCS = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "LAND": np.logical_and,
    "LOR": np.logical_or,
    "LXOR": np.logical_xor,
    "BAND": np.bitwise_and,
    "BOR": np.bitwise_or,
    "BXOR": np.bitwise_xor,
}
ENGINES = ["host", "aicpu", *(["AIV", "CCU_SCHED"] if SHARES_MEMORY else [])]


def allreduce(comm, values, op=MPI.SUM):
    result = np.empty_like(values)
    comm.Allreduce(values, result, op)
    return result


def rough(count, dtype):
    """Each rank's values, whose sum depends on the order."""
    random = np.random.default_rng(count)
    return (random.normal(size=(SIZE, count)) * 2.0 ** random.integers(-8, 8, (SIZE, 1))).astype(
        dtype
    )


@pytest.mark.parametrize("name", KERNEL_TYPES)
def test_every_type_with_every_op(name):
    dtype = np.dtype(name)
    # The floats stay exact, in any order. The integers overflow.
    values = np.random.default_rng(1).integers(-2, 3, (SIZE, 67))
    if dtype.kind in "iu":
        values *= 0x0123456789ABCDEF
    values = (values * (1 + 1j) if dtype.kind == "c" else values).astype(dtype)
    offered = 10 if dtype.kind in "iub" else 2 if dtype.kind == "c" else 4
    for op, ufunc in list(UFUNCS.items())[:offered]:
        for _ in range(2):
            result = allreduce(comm_with(), values[RANK], getattr(MPI, op))
            assert_same(result, reduce(ufunc, values).astype(dtype), op)
    for op in list(UFUNCS)[offered:]:
        if op.startswith("L") and dtype in ("f4", "f8", "g"):  # Some MPIs offer these.
            before = sum(comm_with().stats().handed_to_mpi.values())
            with suppress(MPI.Exception):
                allreduce(comm_with(), values[RANK], getattr(MPI, op))
            assert sum(comm_with().stats().handed_to_mpi.values()) == before + 1
            continue
        with pytest.raises(TypeError, match=f"op is {op}, which sendbuf's dtype {name} lacks"):
            allreduce(comm_with(), values[RANK], getattr(MPI, op))


def test_integers_wrap_in_body_and_tail():
    assert_same(allreduce(comm_with(), np.full(67, 200, "u1")), np.full(67, 200 * SIZE % 256))


@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "f4", "f8"])
@pytest.mark.parametrize("op", ["MAX", "MIN"])
def test_nan_wins_whichever_rank_holds_it(op, dtype):
    values = np.full((SIZE, 67), 2.0, dtype)
    values[RANK] = np.nan
    assert np.isnan(allreduce(comm_with(), values, getattr(MPI, op))).all()


@pytest.mark.parametrize("count", [5, 3001, 70_001])
def test_same_bits_on_all_ranks_in_every_run_on_both_engines(count):
    values = rough(count, "f4")[RANK]
    results = [
        allreduce(comm_with(engine=name), values) for name in ("host", "aicpu") for _ in "12"
    ]
    results.append(np.empty_like(values))
    comm_with().Iallreduce(values, results[-1]).Wait()
    results.append(results[0].copy())
    MPI.COMM_WORLD.Bcast(results[-1])
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], rough(count, "f4").sum(0, "f8"), atol=1e-3)


@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize("engine", ENGINES)
def test_strict_is_the_fold_in_rank_order(engine, dtype):
    comm = comm_with(deterministic="strict", engine=engine, buffer_size=1 << 18)
    for count in SIZE, 1001 * SIZE, 40_000 // SIZE * SIZE:
        values = rough(count, dtype)
        prefixes = np.add.accumulate(values.astype("f4")).astype(dtype)
        result, block = np.empty_like(values[0]), np.empty(count // SIZE, dtype)
        assert_same(allreduce(comm, values[RANK]), prefixes[LAST])
        comm.Reduce(values[RANK], result, root=SIZE // 2)
        assert RANK != SIZE // 2 or (result == prefixes[LAST]).all()
        comm.Reduce_scatter_block(values[RANK], block)
        assert_same(block, prefixes[LAST].reshape(SIZE, -1)[RANK])
        comm.Scan(values[RANK], result)
        assert_same(result, prefixes[RANK])
        comm.Exscan(values[RANK], result)
        assert RANK == 0 or (result == prefixes[RANK - 1]).all()


@pytest.mark.skipif(SIZE < 3, reason="needs three ranks")
def test_strict_half_types_round_once():
    values = np.full(9, [256, 1, 1, 0][min(RANK, 3)], ml_dtypes.bfloat16)
    assert (allreduce(comm_with(deterministic="strict"), values) == 258).all()


def test_exact_sum_does_not_depend_on_the_split():
    assert comm_with().exact_sum([1e16, 1, -1e16, 1][RANK::SIZE]) == 2.0
    random = np.random.default_rng(2)
    values = random.normal(size=1000) * 10.0 ** random.integers(-30, 30, 1000)
    assert comm_with().exact_sum(values[RANK::SIZE]) == math.fsum(values)
    assert math.isnan(comm_with().exact_sum(math.nan if RANK == LAST else 1.0))


def test_other_vendors_device_buffers_go_to_mpi():
    comm = comm_with()
    before = comm.stats()
    own, total, table = np.array([RANK + 1.0]), np.zeros(1), np.zeros(SIZE)
    for _ in range(2):
        comm.Allreduce(OnDevice(own), OnDevice(total))
        comm.Iallgather(OnDevice(own), OnDevice(table)).Wait()
        assert total == table.sum() == sum(RANKS) + SIZE
    mine = np.full(SIZE, float(RANK))
    comm.AlltoAllVC(OnDevice(mine), np.ones((SIZE, SIZE), int), OnDevice(table))
    assert table.tolist() == list(RANKS)
    comm.Reduce_scatter(OnDevice(mine), OnDevice(total))
    assert total == sum(RANKS)
    reason = "device buffer that is not CUDA's"
    counts = [each.handed_to_mpi.get(reason, 0) for each in (before, comm.stats())]
    assert counts[1] - counts[0] == 6 and comm.stats().calls == before.calls
