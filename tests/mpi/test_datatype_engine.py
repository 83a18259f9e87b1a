"""The C that flattens datatypes and arrays, and copies through them.

Each datatype comes with the offsets of its bytes, worked out here from the standard's definitions.
"""

import math
import mmap
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
from mpi4py import MPI
from numpy.lib.stride_tricks import as_strided

from hccl_mpi.bench.plain import unobserved
from hccl_mpi.native import ffi, lib
from hccl_mpi.native.elements import element_name
from hccl_mpi.runtime.mpi_loader import load_mpi

pytestmark = [
    pytest.mark.mpi,
    pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="no rank talks to another"),
]

SEEDS = range(320)
MOST_BYTES = 20_000
NOISE = np.random.default_rng(0).integers(0, 256, 1 << 20, np.uint8)


@pytest.fixture(autouse=True)
def connected():
    load_mpi()


class Dice(random.Random):
    """Tame ones avoid what MPI_Pack gets wrong: negative extents in MPICH 5.0 and Open MPI 5.0,
    overlapping instances in the latter, and some darrays in Intel MPI 2021."""

    tame = False


class Mapped(NamedTuple):
    datatype: MPI.Datatype
    offsets: np.ndarray

    def at(self, displacements):
        return np.add.outer(np.asarray(displacements, np.int64), self.offsets).ravel()

    def items(self, indices, displacement=0):
        return self.at(np.asarray(indices, np.int64) * self.datatype.extent + displacement)


def basic(rng):
    if rng.random() < 0.15:
        pair = rng.choice([MPI.SHORT_INT, MPI.DOUBLE_INT, MPI.TWOINT, MPI.LONG_DOUBLE_INT])
        end = pair.true_extent
        return Mapped(pair, np.r_[: pair.size - 4, end - 4 : end])
    datatype = rng.choice([MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE, MPI.C_DOUBLE_COMPLEX])
    return Mapped(datatype, np.arange(datatype.size))


def some_count(rng):
    return rng.choice([1, 1, 2, 2, 3, 3, 5, 9, 20, 41]) if rng.random() < 0.97 else 0


def blocks_of(parts, lengths, displacements):
    blocks = zip(parts, lengths, displacements, strict=False)
    return np.concatenate([np.arange(0), *(part.items(range(n), at) for part, n, at in blocks)])


def dup(rng, old):
    return old.datatype.Dup(), old.offsets


def contiguous(rng, old):
    count = some_count(rng)
    return old.datatype.Create_contiguous(count), old.items(range(count))


def resized(rng, old):
    padded = abs(old.datatype.extent) + 4
    extent = padded if rng.tame else rng.choice([0, -8, -40, 8, 16, old.datatype.size, padded])
    return old.datatype.Create_resized(rng.randint(-8, 8), extent), old.offsets


def vector(rng, old):
    count, length = some_count(rng), some_count(rng)
    # Open MPI takes a stride of -1 byte for a request to use the extent.
    stride = rng.choice([length, length + 1, 2 * length + 8, -length - 2, 0])
    unit, make = old.datatype.extent, old.datatype.Create_vector
    if rng.random() < 0.5:
        stride, unit, make = 2 * (stride * unit // 2 + rng.choice([0, 3])), 1, None
    datatype = (make or old.datatype.Create_hvector)(count, length, stride)
    return datatype, blocks_of([old] * count, [length] * count, np.arange(count) * stride * unit)


def indexed(rng, old):
    count, length, one_length = some_count(rng), rng.randint(1, 4), rng.random() < 0.5
    lengths = [length if one_length else rng.choice([0, 1, 1, 2, 3, 11]) for _ in range(count)]
    places = np.cumsum([n + rng.choice([0, 0, 1, 5]) for n in [-9, *lengths][:count]]).tolist()
    if rng.random() < 0.3:
        rng.shuffle(places)
    displacements = [place * old.datatype.extent for place in places]
    name, given = rng.choice([("indexed", places), ("hindexed", displacements)])
    make = getattr(old.datatype, f"Create_{name}_block" if one_length else f"Create_{name}")
    datatype = make(length if one_length else lengths, given)
    return datatype, blocks_of([old] * count, lengths, displacements)


def struct(rng, old):
    parts = [old, *(rng.choice([old, basic(rng), nested(rng, 1)]) for _ in range(rng.randrange(4)))]
    rng.shuffle(parts)
    lengths = [rng.choice([0, 1, 1, 1, 2, 3]) for _ in parts]
    spans = [n * abs(part.datatype.extent) for part, n in zip(parts, lengths, strict=True)]
    places = np.cumsum([span + rng.choice([0, 0, 4, 7]) for span in [-16, *spans[:-1]]]).tolist()
    datatype = MPI.Datatype.Create_struct(lengths, places, [part.datatype for part in parts])
    return datatype, blocks_of(parts, lengths, places)


def selection(rng, old, sizes, chosen):
    order = rng.choice("CF")
    indices = np.arange(math.prod(sizes)).reshape(sizes, order=order)[np.ix_(*chosen)]
    return MPI.ORDER_C if order == "C" else MPI.ORDER_F, old.items(indices.ravel(order))


def subarray(rng, old):
    sizes = [rng.randint(1, 7) for _ in range(rng.randint(1, 3))]
    subsizes = [rng.choice([size, rng.randint(1, size)]) for size in sizes]
    starts = [rng.randint(0, size - sub) for size, sub in zip(sizes, subsizes, strict=True)]
    chosen = [range(start, start + sub) for start, sub in zip(starts, subsizes, strict=True)]
    order, offsets = selection(rng, old, sizes, chosen)
    return old.datatype.Create_subarray(sizes, subsizes, starts, order), offsets


def darray(rng, old):
    axes = []
    for _ in range(rng.randint(1, 3)):
        size, processes, default = rng.randint(1, 11), rng.randint(1, 3), MPI.DISTRIBUTE_DFLT_DARG
        even, length = -(-size // processes), rng.randint(1, 4)
        kinds = [
            (1, MPI.DISTRIBUTE_NONE, default, size),
            (processes, MPI.DISTRIBUTE_BLOCK, default, even),
            (processes, MPI.DISTRIBUTE_BLOCK, even + 1, even + 1),
            (processes, MPI.DISTRIBUTE_CYCLIC, default, 1),
            (processes, MPI.DISTRIBUTE_CYCLIC, length, length),
        ]
        axes.append((size, *rng.choice(kinds)))
    sizes, grid, distributions, arguments, lengths = zip(*axes, strict=True)
    rank = rng.randrange(math.prod(grid))
    shares = zip(sizes, lengths, grid, np.unravel_index(rank, grid), strict=True)
    chosen = [np.flatnonzero(np.arange(size) // n % p == own) for size, n, p, own in shares]
    order, offsets = selection(rng, old, sizes, chosen)
    given = (math.prod(grid), rank, sizes, distributions, arguments, grid, order)
    return old.datatype.Create_darray(*given), offsets


def nested(rng, depth):
    made = basic(rng)
    for _ in range(depth):
        constructors = [dup, contiguous, resized, vector, vector, indexed, indexed, struct, struct]
        if made.datatype.extent > 0 and made.datatype.size:
            constructors += [subarray, subarray, subarray if rng.tame else darray]
        outer = Mapped(*rng.choice(constructors)(rng, made))
        reach = max(np.abs(outer.offsets).max(initial=0), abs(outer.datatype.extent))
        if outer.offsets.size > MOST_BYTES or reach > 2 * MOST_BYTES:
            outer, made = made, outer
        made.datatype.free()
        made = outer
    return made


def instances(seed, tame=False):
    """A datatype, a count, and the offsets of all their bytes."""
    rng = Dice(seed)
    rng.tame = tame
    made = nested(rng, rng.randint(1, 4))
    count = rng.choice([1, 2, 3, 40 if made.offsets.size * abs(made.datatype.extent) < 1e6 else 1])
    count = min(count, 1 + 4 * MOST_BYTES // (abs(made.datatype.extent) + 1))
    return made.datatype, count, made.items(range(count))


@contextmanager
def acquired(datatype):
    record = lib.hccl_acquire_datatype(datatype.handle)
    assert record != ffi.NULL
    yield record
    lib.hccl_release_datatype(record)


def pointer(array):
    return ffi.cast("char *", array.ctypes.data)


def view_of(memory, offset=0, layout=ffi.NULL, array=ffi.NULL):
    return ffi.new("hccl_view *", (pointer(memory), offset, layout, array))


def layout_of(array):
    layout = lib.hccl_layout_of_array(array.ndim, array.shape, array.strides, array.itemsize)
    return ffi.gc(layout, lib.hccl_free_layout)


def room_for(offsets):
    """Noise that just holds these offsets, so that a sanitizer sees any step outside."""
    low, high = (offsets.min(), offsets.max() + 1) if offsets.size else (0, 0)
    return NOISE[: high - low].copy(), -int(low)


def cuts(rng, size):
    points = sorted([0, size, *(rng.randint(0, size) for _ in range(rng.choice([0, 1, 6])))])
    return [(points[i - 1], points[i] - points[i - 1]) for i in range(len(points) - 1, 0, -1)]


def check_copies(rng, view, memory, places):
    """`places` has the index into `memory` of each byte of the view's stream."""
    packed = np.zeros(places.size, np.uint8)
    for start, size in cuts(rng, places.size):
        lib.hccl_gather(view, start, pointer(packed) + start, size)
    assert np.array_equal(packed, memory[places])
    expected = memory.copy()
    expected[places] = packed = ~packed  # Bytes that share a place get one value.
    for start, size in cuts(rng, places.size):
        lib.hccl_scatter(view, start, pointer(packed) + start, size)
    assert np.array_equal(memory, expected)


def test_random_datatypes_follow_the_standard():
    for seed in SEEDS:
        datatype, _, offsets = instances(seed)
        memory, origin = room_for(offsets)
        with acquired(datatype) as record:
            assert (record.size, record.extent) == (datatype.size, datatype.extent), seed
            assert bool(record.layout) == bool(record.size)
            if record.size:
                one = offsets[: record.size]
                assert (record.true_start, record.true_end) == (one.min(), one.max() + 1), seed
                assert record.one_run == all(np.diff(one) == 1), seed
            view = view_of(memory, origin, record.layout)
            check_copies(random.Random(seed), view, memory, offsets + origin)
        datatype.free()


def test_random_datatypes_agree_with_pack_and_unpack():
    for seed in SEEDS[::2]:
        datatype, count, offsets = instances(seed, tame=True)
        # mpi4py counts instances by dividing a buffer's length by their extent.
        repeated = datatype.Create_contiguous(count)
        whole = repeated.Create_resized(0, 1).Commit()
        memory, origin = room_for(offsets)
        expected = memory.copy()
        start = MPI.buffer.fromaddress(expected.ctypes.data + origin, 1)
        theirs, ours = np.zeros((2, offsets.size), np.uint8)
        with acquired(datatype) as record:
            view = view_of(memory, origin, record.layout)
            if offsets.size:
                whole.Pack(start, theirs, 0, MPI.COMM_SELF)
                whole.Unpack(~theirs, 0, start, MPI.COMM_SELF)
            lib.hccl_gather(view, 0, pointer(ours), ours.size)
            assert np.array_equal(ours, theirs), seed
            ours = ~ours
            lib.hccl_scatter(view, 0, pointer(ours), ours.size)
            assert np.array_equal(memory, expected), seed
        for each in (datatype, repeated, whole):
            each.free()


def random_array(rng):
    """An array with gaps, the memory under it, and the index there of each of its bytes."""
    shape = [rng.choice([1, 2, 5, 12, 18]) for _ in range(rng.randint(0, 3))]
    item = rng.choice([1, 2, 4, 8, 12, 16, 40])
    memory = NOISE[: math.prod(shape) * item].copy()
    steps = [slice(rng.choice([None, n // 2]), None, rng.choice([1, 1, 2, -1])) for n in shape]
    array = memory.view(f"V{item}").reshape(shape)[(*steps, ...)]
    if rng.random() < 0.4:
        array = array.transpose(rng.sample(range(array.ndim), array.ndim))
    if rng.random() < 0.1:
        array = as_strided(array, (*array.shape, 3), (*array.strides, 0))
    places = np.array([array.ctypes.data - memory.ctypes.data])
    for size, stride in zip((*array.shape, item), (*array.strides, 1), strict=True):
        places = np.add.outer(places, np.arange(size) * stride).ravel()
    assert memory[places].tobytes() == array.tobytes()
    return array, memory, places


def test_arrays_with_gaps():
    for seed in SEEDS[::2]:
        rng = random.Random(seed)
        array, memory, places = random_array(rng)
        layout, skipped = layout_of(array), rng.choice([0, rng.randrange(places.size)])
        check_copies(rng, view_of(array, skipped, array=layout), memory, places[skipped:])


def test_datatypes_over_arrays_with_gaps():
    for seed in SEEDS[::8]:
        datatype, _, offsets = instances(seed)
        stream, origin = room_for(offsets)
        rows = stream.size // 5 + 1
        memory = NOISE[: rows * 7].copy()
        array, places = (it.reshape(rows, 7)[::-1, 1:6] for it in (memory, np.arange(rows * 7)))
        layout = layout_of(array)
        with acquired(datatype) as record:
            view = view_of(array, origin, record.layout, layout)
            check_copies(random.Random(seed), view, memory, places.ravel()[offsets + origin])
            copy = np.zeros(offsets.size, np.uint8)
            lib.hccl_copy_between(view_of(copy), 0, view, 0, copy.size)
            assert np.array_equal(copy, array.ravel()[offsets + origin])
        datatype.free()


def check_copy_between(rng, source, expected, run):
    """Into rows of `run` bytes, from some way into the stream."""
    start = rng.choice([0, rng.randint(0, expected.size)])
    memory = np.zeros((expected.size // run + 2, run + 3), np.uint8)
    wanted, layout = memory.copy(), layout_of(memory[:, :run])
    shift = rng.choice([0, 0, rng.randrange(run)])
    wanted[:, :run].flat[shift + start : shift + expected.size] = expected[start:]
    for at, size in cuts(rng, expected.size - start):
        target = view_of(memory, shift, array=layout)
        lib.hccl_copy_between(target, start + at, source, start + at, size)
    assert np.array_equal(memory, wanted)


def test_copies_between_layouts():
    for seed in SEEDS[::4]:
        rng = random.Random(seed)
        datatype, _, offsets = instances(seed)
        memory, origin = room_for(offsets)
        with acquired(datatype) as record:
            source, run = view_of(memory, origin, record.layout), rng.choice([4, 16, 100, 600])
            check_copy_between(rng, source, memory[offsets + origin], run)
        datatype.free()


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize("shape", [(9, 70), (101, 67), (300, 259)])
def test_transposing_copies(shape, dtype):
    source = NOISE.repeat(2)[: math.prod(shape) * np.dtype(dtype).itemsize].view(dtype)
    for turned in source.reshape(shape).T, source.reshape(shape)[::-1, ::-1].T:
        target = np.zeros((shape[1], shape[0] + 3), dtype)[:, 3:]
        back = np.zeros(shape, dtype).T
        for to, origin in (target, turned), (back, target):
            layouts = [layout_of(each) for each in (to, origin)]
            views = view_of(to, array=layouts[0]), view_of(origin, array=layouts[1])
            for start, size in cuts(random.Random(shape[0]), to.nbytes):
                lib.hccl_copy_between(views[0], start, views[1], start, size)
            assert to.tobytes() == turned.tobytes()


def test_runs_of_each_length():
    for run in [*range(1, 140), 255, 256, 257, 600, 2100]:
        rng = random.Random(run)
        rows = np.arange(23 * (run + 5)).reshape(23, -1)[:, :run]
        memory, order = NOISE[: rows.max() + 1].copy(), rng.sample(range(23), 23)
        for datatype, places in [
            (MPI.BYTE.Create_vector(23, run, run + 5), rows.ravel()),
            (MPI.BYTE.Create_indexed_block(run, rows[order, 0]), rows[order].ravel()),
        ]:
            with acquired(datatype) as record:
                view = view_of(memory, 0, record.layout)
                check_copies(rng, view, memory, places)
                other_run = rng.choice([run, 3 * run, -(-run // 2)])
                check_copy_between(rng, view, memory[places], other_run)
            datatype.Free()


@pytest.mark.parametrize("count", [2048, 2049, 4096, 9001])
@pytest.mark.parametrize("kind", ["dense", "even", "uneven", "with empty batches", "struct"])
def test_long_lists_of_blocks(kind, count):
    random_numbers, old = np.random.default_rng(count), MPI.SHORT
    lengths, starts = np.full(count, 8 if kind == "dense" else 3), np.arange(count) * 8
    if kind not in ("dense", "even"):
        lengths, starts = random_numbers.integers(0, 8, count), random_numbers.permutation(starts)
    if kind == "with empty batches":
        lengths[5:4500] = 0
    steps = 1 + np.arange(count) % 2 * (kind == "struct") * (lengths < 5)
    if kind == "struct":
        parts = [old.Create_vector(n, 1, step) for n, step in zip(lengths, steps, strict=True)]
        datatype = MPI.Datatype.Create_struct([1] * count, 2 * starts, parts)
        for part in parts:
            part.Free()
    else:
        datatype = old.Create_indexed(lengths, starts)
    blocks = zip(starts, lengths, steps, strict=True)
    items = np.concatenate([start + np.arange(n) * step for start, n, step in blocks])
    offsets = np.add.outer(2 * items, [0, 1]).ravel()
    memory, origin = room_for(offsets)
    with acquired(datatype) as record:
        assert record.one_run == (kind == "dense")
        view = view_of(memory, origin, record.layout)
        check_copies(random.Random(count), view, memory, offsets + origin)
    datatype.Free()


@pytest.mark.parametrize("has_large_counts", [False, True])
def test_each_long_struct_that_is_used_lets_one_be_flattened_when_it_is_made(has_large_counts):
    """The arguments are given with a shift, which shows whether they or MPI were asked."""
    lengths, starts, shift = [1, 2, 0, 3] * 5, np.arange(20) * 1000, 64
    parts = [MPI.INT, *(MPI.SHORT.Create_vector(1 + i % 3, 1, 2) for i in range(19))]
    arrays = (
        np.array(lengths, np.int64 if has_large_counts else np.intc),
        starts + shift,
        np.array([part.handle for part in parts], "u8").astype(f"u{MPI._sizeof(MPI.Datatype)}"),
    )
    given = ffi.new("hccl_struct_arguments *", (20, *map(pointer, arrays), has_large_counts))

    def noted():
        datatype = MPI.Datatype.Create_struct(lengths, starts, parts)
        lib.hccl_note_new_struct(datatype.handle, given)
        return datatype

    with unobserved():
        for _ in range(1000):  # Uses up what other tests have earned.
            noted().Free()
        found = []
        for count in 1, 2, 3, 3:
            for datatype in [noted() for _ in range(count)]:
                with acquired(datatype) as record:
                    found.append(record.true_start // shift)
                    assert record.true_end - record.true_start == datatype.true_extent
                datatype.Free()
    assert found == [0, 1, 0, 1, 1, 0, 1, 1, 1]
    for part in parts:
        part.free()


def test_absolute_addresses():
    first, second, packed = np.arange(3.0), np.arange(3.0, 5.0), np.zeros(5)
    datatype = MPI.DOUBLE.Create_hindexed([3, 2], [first.ctypes.data, second.ctypes.data])
    with acquired(datatype) as record:
        view = ffi.new("hccl_view *", {"layout": record.layout})
        lib.hccl_gather(view, 0, pointer(packed), packed.nbytes)
    assert packed.tolist() == [0, 1, 2, 3, 4]
    datatype.Free()


def test_an_instance_of_many_gibibytes():
    blocks = 10**9
    datatype = MPI.BYTE.Create_vector(blocks, 5, 6)
    no_reserve = 0x4000
    mapping = mmap.mmap(-1, 6 * blocks, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    memory, packed = np.frombuffer(mapping, np.uint8), np.zeros(13, np.uint8)
    with acquired(datatype) as record:
        assert (record.size, record.true_end) == (5 * blocks, 6 * blocks - 1)
        view = view_of(memory, 0, record.layout)
        lib.hccl_scatter(view, 5 * blocks - 13, pointer(NOISE), 13)
        lib.hccl_gather(view, 5 * blocks - 13, pointer(packed), 13)
    assert np.array_equal(memory[-18:].reshape(3, 6)[:, :5].ravel()[2:], NOISE[:13])
    assert np.array_equal(packed, NOISE[:13])
    datatype.Free()


def test_a_record_outlives_its_datatype_and_is_not_inherited():
    inner = MPI.INT.Create_vector(3, 1, 2)
    outer = inner.Create_vector(2, 1, 2)
    numbers, packed = np.arange(15, dtype="i"), np.zeros(6, "i")
    with acquired(outer) as record, acquired(outer) as again:
        assert record == again
        twin = outer.Dup()
        with acquired(twin) as other:
            assert (record.handle, other.handle) == (outer.handle, twin.handle)
        for datatype in (inner, outer, twin):
            datatype.Free()
        successor = MPI.INT.Create_contiguous(7)  # May get a freed handle.
        with acquired(successor) as other:
            assert other.size == 28
        successor.Free()
        lib.hccl_gather(view_of(numbers, 0, record.layout), 0, pointer(packed), packed.nbytes)
    assert packed.tolist() == [0, 2, 4, 10, 12, 14]


def structs_in_structs(depth):
    """The inner struct comes first and last in turn."""
    made = Mapped(MPI.BYTE, np.arange(1))
    for level in range(depth):
        inner = 3 * (level % 2)
        short = 0 if inner else int(made.offsets[-1]) + 2
        fields = sorted([(inner, made.datatype), (short, MPI.SHORT)], key=lambda each: each[0])
        outer = MPI.Datatype.Create_struct([1, 1], *zip(*fields, strict=True))
        made.datatype.free()
        made = Mapped(outer, np.sort(np.r_[made.offsets + inner, short, short + 1], kind="stable"))
    return made


def test_deep_nesting_needs_no_deep_stack():
    twins = [structs_in_structs(2000) for _ in range(2)]
    place = int(twins[0].offsets[-1]) + 2
    datatype = MPI.Datatype.Create_struct([1, 1], [0, place], [each.datatype for each in twins])
    offsets = twins[0].at([0, place])
    memory, _ = room_for(offsets)
    usual = threading.stack_size(128 << 10)
    with ThreadPoolExecutor(1) as small_stack:
        record = small_stack.submit(lib.hccl_acquire_datatype, datatype.handle).result()
        threading.stack_size(usual)
        for each in datatype, *(twin.datatype for twin in twins):
            each.Free()  # MPI itself recurses.
        view = view_of(memory, 0, record.layout)
        for rng in map(random.Random, range(6)):
            small_stack.submit(check_copies, rng, view, memory, offsets).result()
            small_stack.submit(check_copy_between, rng, view, memory[offsets], 100).result()
        small_stack.submit(lib.hccl_release_datatype, record).result()


def struct_of(*datatypes, lengths=None):
    places = [64 * i for i in range(len(datatypes))]
    return MPI.Datatype.Create_struct(lengths or [1] * len(places), places, datatypes)


@pytest.mark.parametrize(
    ("make", "element", "pair_value"),
    [
        (lambda: MPI.DOUBLE, ("float64", 8), None),
        (lambda: MPI.CHAR, ("int8", 1), None),
        (lambda: MPI.WCHAR, ("str", 4), None),
        (lambda: MPI.TWOINT, ("int32", 4), "int32"),
        (lambda: MPI.SHORT_INT, ("structured", 1), "int16"),
        (lambda: MPI.Datatype.Get_value_index(MPI.FLOAT, MPI.INT), ("structured", 1), "float32"),
        (lambda: MPI.Datatype.Create_f90_real(6, 30), ("float32", 4), None),
        (lambda: MPI.Datatype.Create_f90_complex(15, 30), ("complex128", 16), None),
        (lambda: MPI.Datatype.Create_f90_integer(9).Create_vector(2, 1, 2), ("int32", 4), None),
        (lambda: MPI.DOUBLE_INT.Create_contiguous(3), ("structured", 1), "float64"),
        (lambda: struct_of(MPI.DOUBLE_INT, MPI.FLOAT_INT), ("structured", 1), None),
        (lambda: struct_of(MPI.TWOINT, MPI.INT), ("int32", 4), None),
        (lambda: struct_of(MPI.CHAR, MPI.C_BOOL), ("uint8", 1), None),
        (lambda: struct_of(MPI.CHAR, MPI.BYTE, MPI.INT), ("structured", 1), None),
        (lambda: struct_of(MPI.INT, MPI.FLOAT, lengths=[0, 2]), ("float32", 4), None),
    ],
)
def test_elements(make, element, pair_value):
    datatype = make()
    with acquired(datatype) as record:
        assert (element_name(record.element), record.element_bytes) == element
        is_pair = record.pair_value != lib.HCCL_NOT_A_PAIR
        assert (element_name(record.pair_value) if is_pair else None) == pair_value
        assert record.predefined == datatype.is_predefined
    datatype.free()
