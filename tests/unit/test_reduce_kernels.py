"""Every kernel of every instruction set that this processor has, bit for bit against NumPy."""

import functools
import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hccl_mpi.native import ffi, lib

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32", "float64"]
COMPLEXES = ["complex64", "complex128"]
UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "land": np.logical_and,
    "lor": np.logical_or,
    "lxor": np.logical_xor,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}
OPS_OF = {
    **dict.fromkeys([*INTEGERS, "bool"], tuple(UFUNCS)),
    **dict.fromkeys(FLOATS, ("sum", "prod", "max", "min")),
    **dict.fromkeys(COMPLEXES, ("sum", "prod")),
}
ISAS = ["portable", "avx2", "avx512"]
GUARD = 0xA5


def constant(name):
    return getattr(lib, f"HCCL_{name.upper()}")


@pytest.fixture(params=ISAS)
def isa(request):
    if not lib.hccl_find_isa_kernel(constant(request.param), lib.HCCL_INT8, lib.HCCL_SUM, 0):
        pytest.skip(f"this processor lacks {request.param}")
    return request.param


def pointer(array):
    return ffi.cast("void *", array.ctypes.data)


def fold(isa, op, sources, result=None, streaming=False):
    result = np.empty_like(sources[0]) if result is None else result
    kernel = lib.hccl_find_isa_kernel(
        constant(isa), constant(result.dtype.name), constant(op), streaming
    )
    kernel(pointer(result), [pointer(source) for source in sources], len(sources), result.size)
    return result


def combine(op, left, right):
    if op == "prod" and left.dtype.kind == "c":  # NumPy's own may fuse multiply and add.
        product = np.empty_like(left)
        product.real = left.real * right.real - left.imag * right.imag
        product.imag = left.real * right.imag + left.imag * right.real
        return product
    combined = UFUNCS[op](left, right).astype(left.dtype)
    if op in ("max", "min") and left.dtype.kind == "f":  # NumPy leaves the sign of zero open.
        takes_left = np.signbit(left) == (op == "min")
        return np.where(left == right, np.where(takes_left, left, right), combined)
    return combined


def reference(op, sources):
    dtype = sources[0].dtype
    accumulator = np.float32 if dtype.name in HALVES else dtype
    with np.errstate(all="ignore"):
        widened = [source.astype(accumulator) for source in sources]
        total = functools.reduce(functools.partial(combine, op), widened)
        if total.dtype.kind in "fc":
            parts = total.view(total.real.dtype)
            parts[np.isnan(parts)] = np.nan
        return total.astype(dtype)


def random_values(rng, name, count):
    """Ordinary values mixed with the type's edge cases and with arbitrary bit patterns."""
    if name == "bool":
        return rng.random(count) < 0.6
    if name in COMPLEXES:
        return random_values(rng, np.finfo(name).dtype.name, 2 * count).view(name)
    dtype = np.dtype(name)
    if name in INTEGERS:
        limits = np.iinfo(dtype)
        ordinary = rng.integers(0, 3, count).astype(dtype)
        edges = [limits.min, limits.max, limits.max // 2 + 1]
    else:
        limits = ml_dtypes.finfo(dtype)
        ordinary = rng.normal(size=count).astype(dtype)
        edges = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    arbitrary = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    values = np.where(rng.random(count) < 0.2, arbitrary, ordinary)
    return np.where(rng.random(count) < 0.1, rng.choice(np.array(edges, dtype), count), values)


def placed(values, offset):
    """A copy that starts `offset` bytes into a cache line, and the guard bytes around it."""
    memory = np.full(values.nbytes + 256, GUARD, np.uint8)
    start = 64 + (offset - memory.ctypes.data) % 64
    copy = memory[start : start + values.nbytes].view(values.dtype)
    copy[:] = values
    return copy, (memory[:start], memory[start + values.nbytes :])


def assert_same_bits(actual, expected, context=""):
    np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8), str(context))


@pytest.mark.parametrize("name", OPS_OF)
def test_kernels_match_numpy(isa, name):
    rng = np.random.default_rng(1)
    size = np.dtype(name).itemsize
    lengths = [0, 1, 3, 8, 31, 32 // size, 64, 67, 256, 1021]
    for op, length, streaming in itertools.product(OPS_OF[name], lengths, (False, True)):
        values = [random_values(rng, name, length) for _ in range(rng.choice([2, 2, 3, 4, 9]))]
        sources = [placed(source, rng.integers(64))[0] for source in values]
        offset = rng.choice([0, size, 48, rng.integers(64)])
        result, guards = placed(np.zeros(length, name), offset)
        fold(isa, op, sources, result, streaming)
        assert_same_bits(result, reference(op, values), (op, length, streaming, offset))
        assert (np.concatenate(guards) == GUARD).all()
        assert_same_bits(np.concatenate(sources), np.concatenate(values))


@pytest.mark.parametrize("streaming", [False, True])
def test_result_may_be_any_source(isa, streaming):
    rng = np.random.default_rng(2)
    for name, position in itertools.product(OPS_OF, range(4)):
        sources = [random_values(rng, name, 715) for _ in range(4)]
        expected = reference("sum", sources)
        assert_same_bits(fold(isa, "sum", sources, sources[position], streaming), expected, name)


def test_integers_wrap_in_body_and_tail(isa):
    assert fold(isa, "sum", [np.full(67, 200, np.uint8)] * 2).tolist() == [144] * 67


def test_any_nonzero_byte_is_true(isa):
    sources = [np.full(67, byte, np.uint8).view(bool) for byte in (2, 4)]
    assert fold(isa, "band", sources).view(np.uint8).tolist() == [1] * 67


@pytest.mark.parametrize("name", FLOATS)
def test_max_and_min_do_not_depend_on_order(isa, name):
    for values, op, expected in [
        ((np.nan, 2.0, -np.inf), "max", np.nan),
        ((np.nan, 2.0, np.inf), "min", np.nan),
        ((-0.0, 0.0, -1.0), "max", 0.0),
        ((-0.0, 0.0, 1.0), "min", -0.0),
    ]:
        for order in itertools.permutations(values):
            result = fold(isa, op, [np.full(67, value, name) for value in order])
            assert_same_bits(result, np.full(67, expected, name), (op, order))


@pytest.mark.parametrize("name", HALVES)
def test_half_types_round_once_over_hundreds_of_sources(isa, name):
    sources = [np.full(67, 2048, name)] + [np.ones(67, name)] * 512
    assert fold(isa, "sum", sources).tolist() == [2560] * 67


@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_every_half_value_converts_and_rounds(isa, name, op):
    every = np.arange(2**16, dtype=np.uint16).view(name)
    shuffled = np.random.default_rng(3).permutation(every)
    for other in (shuffled, np.roll(every, 1), np.full_like(every, 1), np.full_like(every, 0.5)):
        assert_same_bits(fold(isa, op, [every, other]), reference(op, [every, other]))


@pytest.mark.parametrize("name", [*INTEGERS, *FLOATS, *COMPLEXES])
def test_dividing_rounds_once(isa, name):
    rng = np.random.default_rng(5)
    for length, divisor in itertools.product([0, 1, 7, 64, 131], [1, 3, 3001]):
        sums = rng.integers(-100, 100, length).astype(name)
        sums *= 1 + 2j if name in COMPLEXES else 1
        if name in INTEGERS:
            expected = [abs(each) // divisor * (-1 if each < 0 else 1) for each in sums.tolist()]
        else:
            parts = sums.view(sums.real.dtype)
            wide = parts.astype("float32" if name in HALVES else parts.dtype)
            expected = (wide / divisor).astype(parts.dtype).view(name)
        found, guards = placed(sums, 3)
        divide = lib.hccl_find_isa_divider(constant(isa), constant(name))
        divide(pointer(found), found.nbytes, divisor)
        assert_same_bits(found, np.array(expected, name))
        assert (np.concatenate(guards) == GUARD).all()


def test_kernels_exist_only_for_ops_that_the_type_has():
    for name, op in itertools.product(OPS_OF, UFUNCS):
        for find in (lib.hccl_find_kernel, lib.hccl_find_streaming_kernel):
            assert bool(find(constant(name), constant(op))) == (op in OPS_OF[name]), (name, op)
    assert not lib.hccl_find_kernel(lib.HCCL_DTYPE_COUNT, lib.HCCL_SUM)
    assert not lib.hccl_find_kernel(lib.HCCL_INT8, lib.HCCL_OP_COUNT)


def test_the_widest_instruction_set_is_in_use():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    expected = "avx512" if "avx512bw" in flags else "avx2" if "avx2" in flags else "portable"
    assert ffi.string(lib.hccl_isa_name()).decode() == expected
    assert lib.hccl_find_kernel(lib.HCCL_FLOAT32, lib.HCCL_SUM) == lib.hccl_find_isa_kernel(
        constant(expected), lib.HCCL_FLOAT32, lib.HCCL_SUM, 0
    )


def test_stream_copy_writes_exactly_its_bytes():
    rng = np.random.default_rng(4)
    for length, offset in itertools.product([0, 1, 63, 64, 65, 200, 4099], [0, 1, 16, 63]):
        source, _ = placed(random_values(rng, "uint8", length), rng.integers(64))
        destination, guards = placed(np.zeros_like(source), offset)
        lib.hccl_stream_copy(pointer(destination), pointer(source), length)
        lib.hccl_stream_fence()
        assert_same_bits(destination, source)
        assert (np.concatenate(guards) == GUARD).all()
