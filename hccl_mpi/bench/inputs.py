"""Inputs whose reduction is exact in any order, and NumPy's answer for them.

A rank's vector repeats one short period, so that writing and checking it take no large copy.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hccl_mpi.bench.cases import Case
from hccl_mpi.schedule.collectives import REDUCING, Collective

C = Collective
Array = NDArray[Any]

PERIOD = 1021  # A prime, so that data put at a wrong slice or block do not match.
_LARGEST_EXACT = {"int8": 127, "uint8": 255, "bfloat16": 256, "float16": 2048}
UFUNCS: dict[str, np.ufunc] = {
    **{"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum, "MIN": np.minimum},
    **{"LAND": np.logical_and, "LOR": np.logical_or, "LXOR": np.logical_xor},
    **{"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor},
}


@lru_cache(maxsize=4)
def _periods(ranks: int, dtype_name: str, op: str) -> Array:
    """One row of small whole numbers for each rank."""
    random = np.random.default_rng(0)
    shape = ranks, PERIOD
    # For each element only the first few ranks of a random order differ from the op's identity.
    place = random.random(shape).argsort(axis=0)
    if op == "SUM":
        few = _LARGEST_EXACT.get(dtype_name, 32767) // 7
        return np.where(place < few, random.integers(1, 8, shape), 0)
    if op == "PROD":
        return np.where(place < 4, random.integers(1, 4, shape), 1)
    if op.startswith("L") or dtype_name == "bool":
        return np.where(place < 2, random.integers(0, 2, shape), int(op == "LAND"))
    if op in ("BAND", "BOR"):
        return np.where(place < 3, random.integers(1, 128, shape), 127 * (op == "BAND"))
    return random.integers(1, 128, shape)


def _table(case: Case) -> Array:
    return _periods(case.ranks, case.dtype_name, case.op if case.collective in REDUCING else "")


def _from_block(case: Case, period: Array, block: int) -> Array:
    return np.roll(period, -(block * case.count % PERIOD)).astype(case.dtype)


def input_period(case: Case, rank: int, first_block: int) -> Array:
    return _from_block(case, _table(case)[rank], first_block)


def output_period(case: Case, rank: int, block: int) -> Array:
    """What this block of the rank's output must repeat."""
    table, collective = _table(case), case.collective
    if collective in REDUCING:
        last = {C.SCAN: rank + 1, C.EXSCAN: rank}.get(collective, case.ranks)
        return _from_block(case, UFUNCS[case.op].reduce(table[:last]), block)
    if collective in (C.ALLTOALL, C.ALLTOALLV):
        return _from_block(case, table[block], rank)
    from_root = collective in (C.BCAST, C.SCATTER, C.SCATTERV)
    return _from_block(case, table[case.root if from_root else block], block)


def fill(vector: Array, period: Array) -> None:
    whole = len(vector) - len(vector) % PERIOD
    vector[:whole].reshape(-1, PERIOD)[:] = period
    vector[whole:] = period[: len(vector) - whole]


def repeats(vector: Array, period: Array) -> bool:
    whole = len(vector) - len(vector) % PERIOD
    tail_matches = np.array_equal(vector[whole:], period[: len(vector) - whole])
    return tail_matches and bool((vector[:whole].reshape(-1, PERIOD) == period).all())
