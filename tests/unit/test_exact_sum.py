import math
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hccl_mpi.native.exact_sum import accumulate, round_total

LARGEST = sys.float_info.max


def exact_sum(*parts):
    return round_total(sum(map(accumulate, parts)))


@given(st.lists(st.lists(st.floats(-1e300, 1e300)), min_size=1, max_size=5))
def test_equals_fsum_however_the_values_are_split(parts):
    assert exact_sum(*parts) == math.fsum(value for part in parts for value in part)


def test_it_takes_the_iterables_that_fsum_takes():
    assert exact_sum((x for x in (1e16, 1)), {-1e16, 2}, {"a": 4.0}.values(), iter([])) == 7


def test_cancellation_leaves_the_small_terms():
    assert exact_sum([1e16, 1], [-1e16, 1]) == 2.0
    every_scale = np.ldexp(np.random.default_rng(0).uniform(1, 2, 2098), np.arange(-1074, 1024))
    assert exact_sum(every_scale, [5e-324], -every_scale) == 5e-324


def test_every_exponent_has_its_weight():
    for value in np.ldexp(2 - 2**-52, np.arange(-1074, 1024)).tolist():
        assert exact_sum(-value) == -value


def test_ties_go_to_even_unless_a_distant_bit_breaks_them():
    assert exact_sum([1.0, 2**-53]) == 1.0
    assert exact_sum([1.0, 2**-53, 5e-324]) == 1 + 2**-52


@pytest.mark.parametrize("value", [2 - 2**-52, -0.1, 2.2e-308, 1e300])
def test_many_values_of_one_exponent(value):
    assert exact_sum(np.full(100_003, value)) == float(Fraction(value) * 100_003)


def test_totals_of_a_million_ranks_add_without_overflow():
    values = [-5e-324, 1 / 3, -1e200]
    assert round_total(accumulate(values) * 2**20) == math.fsum(values) * 2**20


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u2", "i8", "u8", "f2", "f4", ">f8", "f8", "g", ml_dtypes.bfloat16]
)
def test_any_real_dtype_and_layout(dtype):
    array = np.random.default_rng(1).uniform(0, 100, (300, 250)).astype(dtype)
    misaligned = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)
    repeated = np.broadcast_to(array[0, :1], 40_000)
    for view in (array, array.T, array[::-2, 1::3], array[:, 7], misaligned, repeated):
        assert exact_sum(view) == math.fsum(view.astype(float).ravel().tolist())


def test_large_integers_round_first_as_in_fsum():
    values = [2**53 + 1, -(2**53)]
    assert exact_sum(values) == math.fsum(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], 0.0),
        (np.empty((0, 3)), 0.0),
        ([-0.0], 0.0),
        (2.5, 2.5),
        (np.float32(2.5), 2.5),
        (range(5), 10.0),
        (np.ma.array([1.0, 2.0, 4.0], mask=[False, True, False]), 5.0),
        ([1.0, math.inf, math.inf], math.inf),
        ([LARGEST, LARGEST, -math.inf], -math.inf),
        ([math.inf, -math.inf], math.nan),
        ([math.inf, math.nan], math.nan),
        ([LARGEST, LARGEST, -LARGEST], LARGEST),
        ([LARGEST, LARGEST], math.inf),
        (np.full(5000, -LARGEST), -math.inf),
    ],
)
def test_edge_cases(values, expected):
    assert repr(exact_sum(values)) == repr(expected)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1j], "complex128"),
        (np.array([1.0], object), "object"),
        (["1"], "<U1"),
        (np.array([1], "m8[s]"), "timedelta64"),
        (None, "NoneType"),
    ],
)
def test_other_types_are_refused_by_name(values, cause):
    with pytest.raises(TypeError, match=cause):
        accumulate(values)
