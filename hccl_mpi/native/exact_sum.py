"""Sums without rounding. Totals add word by word, so an int64 Allreduce joins those of ranks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Set, ValuesView
from typing import TYPE_CHECKING, Any

import numpy as np

from hccl_mpi.native import ffi, lib

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_UNITS_PER_ONE = 1 << 1074
_CONVERTED_AT_ONCE = 1 << 15


def accumulate(values: ArrayLike | Iterable[float]) -> NDArray[np.int64]:
    """The exact total of `values`, each taken as a float64 as `math.fsum` takes it."""
    if isinstance(values, Iterator | Set | ValuesView):  # NumPy would not look inside.
        values = list(values)
    array = values.compressed() if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(
            f"values: expected real floats or integers, got {type(values).__name__}"
            f" of dtype {array.dtype}"
        )
    total = np.zeros(lib.HCCL_SUM_WORDS, np.int64)
    words = ffi.from_buffer("int64_t[]", total)
    # NumPy's stubs misspell "contig", so the flags cannot be typed.
    layout: Any = ["readonly", "contig", "aligned"]
    for chunk in np.nditer(
        array,
        flags=["buffered", "external_loop", "grow_inner", "zerosize_ok"],
        op_flags=layout,
        op_dtypes=np.float64,
        casting="same_kind",
        buffersize=_CONVERTED_AT_ONCE,
    ):
        lib.hccl_exact_sum_add(words, ffi.from_buffer("double[]", chunk), len(chunk))
    return total


def round_total(limbs: NDArray[np.int64]) -> float:
    """The float nearest to a total, or to a sum of totals; ties go to even.

    A NaN, or infinities of both signs, give NaN. Otherwise an infinity gives itself, and so does
    a total beyond the largest float.
    """
    words: list[int] = limbs.tolist()
    positive = words[lib.HCCL_SUM_POSITIVE_INFINITIES]
    negative = words[lib.HCCL_SUM_NEGATIVE_INFINITIES]
    if words[lib.HCCL_SUM_NANS] or (positive and negative):
        return math.nan
    if positive or negative:
        return math.inf if positive else -math.inf
    places = enumerate(words[: lib.HCCL_SUM_LIMBS])
    units: int = sum(limb << place * lib.HCCL_SUM_LIMB_BITS for place, limb in places if limb)
    try:
        return units / _UNITS_PER_ONE  # Python rounds the quotient of integers correctly.
    except OverflowError:
        return math.inf if units > 0 else -math.inf
