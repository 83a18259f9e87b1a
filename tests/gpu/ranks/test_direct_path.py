"""Calls that stay on the GPUs must give the bits that strict mode gives on the CPU."""

import ctypes
import platform
import random
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from gpu_arrays import IS_STAND_IN, GpuArray, Stream, count, device_count
from gpu_cases import assert_holds, copy_to_any_memory
from mpi4py import MPI

import hccl_mpi

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
MIB = 1 << 20
BUFFER_BYTES = 2 * MIB
JUST_LARGE_BYTES = MIB // 2 + 48
DEVICE = RANK % device_count()

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
ARITHMETIC, ORDER = ["SUM", "PROD"], ["MAX", "MIN"]
ALL_OPS = [*ARITHMETIC, *ORDER, "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"]
KERNELS = [
    *product([*INTEGERS, "bool"], ALL_OPS),
    *product(FLOATS, ARITHMETIC + ORDER),
    *product(["complex64", "complex128"], ARITHMETIC),
]

pytestmark = pytest.mark.skipif(SIZE == 1, reason="one rank has no peers")


@pytest.fixture(scope="module")
def direct():
    return hccl_mpi.Comm(MPI.COMM_WORLD.Dup(), gpu_path="direct", buffer_size=BUFFER_BYTES)


@pytest.fixture(scope="module")
def on_cpu():
    return hccl_mpi.Comm(MPI.COMM_WORLD.Dup(), deterministic="strict")


def gpu(values, **options):
    return GpuArray(values, DEVICE, **options)


def numbers(length, seed=0):
    return np.random.default_rng([seed, RANK]).standard_normal(length, np.float32)


def awkward_values(name, nbytes):
    """Any bits at all, mixed with ordinary numbers and with those that ops treat apart."""
    dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    draw = np.random.default_rng(RANK)
    values = np.frombuffer(draw.bytes(nbytes), dtype).copy()
    if name == "bool":
        return values.view(np.uint8) > 127
    if name in INTEGERS:
        values[::3] = draw.integers(0, 2, len(values[::3]))
        return values
    parts = values.view(values.real.dtype) if dtype.kind == "c" else values
    limits = ml_dtypes.finfo(parts.dtype)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal, 0.5]
    parts[0::5] = draw.choice(np.array(special, float), len(parts[0::5]))
    parts[1::5] = draw.standard_normal(len(parts[1::5]))
    return values


@pytest.mark.parametrize(("dtype", "op"), KERNELS)
def test_every_kernel_gives_the_bits_of_the_cpus(direct, on_cpu, dtype, op):
    values = awkward_values(dtype, JUST_LARGE_BYTES)
    array, before = gpu(values, protocol="dlpack"), direct.stats().direct_gpu_calls
    direct.Allreduce(MPI.IN_PLACE, array, getattr(MPI, op))
    on_cpu.Allreduce(MPI.IN_PLACE, values, getattr(MPI, op))
    assert direct.stats().direct_gpu_calls == before + 1
    np.testing.assert_array_equal(array.get().view(np.uint8), values.view(np.uint8))


@pytest.mark.parametrize("op", ["MINLOC", "MAXLOC"])
@pytest.mark.parametrize("datatype", ["FLOAT_INT", "TWOINT"])
def test_locations_are_those_of_the_cpu(direct, on_cpu, datatype, op):
    draw = np.random.default_rng(RANK)
    pairs = draw.integers(-2, 3, (JUST_LARGE_BYTES // 8, 2), np.int32)
    if datatype == "FLOAT_INT":
        pairs.view(np.float32)[:, 0] = draw.choice([0.0, -0.0, 1, -1, np.nan], len(pairs))
    array, before = gpu(pairs), direct.stats().direct_gpu_calls
    direct.Allreduce(MPI.IN_PLACE, [array, getattr(MPI, datatype)], getattr(MPI, op))
    on_cpu.Allreduce(MPI.IN_PLACE, [pairs, getattr(MPI, datatype)], getattr(MPI, op))
    assert direct.stats().direct_gpu_calls == before + 1
    np.testing.assert_array_equal(array.get(), pairs)


def call_collective(comm, name, block, in_place, place):
    """Returns both arrays, as `place` has made them."""
    root = SIZE - 1
    counts = [block * rank // 2 + 3 * rank for rank in range(SIZE)]  # Rank 0 has nothing.
    some = [count + 1 for count in counts]
    pairs = [
        (counts[rank] + counts[RANK]) * (rank != RANK or RANK == 0) // 2 for rank in range(SIZE)
    ]
    sent, received = {
        "Scatterv": (sum(some), some[RANK]),
        "Gatherv": (some[RANK], sum(some)),
        "Alltoallv": (sum(pairs) + 1, sum(pairs) + 1),
        "Scatter": (SIZE * block, block),
        "Reduce_scatter_block": (SIZE * block, block),
        "Reduce_scatter": (sum(counts), counts[RANK]),
        "Gather": (block, SIZE * block),
        "Allgather": (block, SIZE * block),
        "Allgatherv": (counts[RANK], sum(counts)),
        "Alltoall": (SIZE * block, SIZE * block),
    }.get(name, (block, block))
    is_rooted = name in ("Reduce", "Scatter", "Gather", "Scatterv", "Gatherv")
    in_place = in_place and (root == RANK or not is_rooted)
    if in_place and name.startswith("Reduce_scatter"):
        received = sent
    arrays = send, receive = place(numbers(sent)), place(numbers(received, seed=1))
    if in_place:
        send, receive = (send, MPI.IN_PLACE) if "Scatter" in name else (MPI.IN_PLACE, receive)
    if name == "Bcast":
        comm.Bcast(receive, root)
    elif name == "Allgatherv":
        comm.Allgatherv(send, [receive, counts])
    elif name == "Scatterv":
        comm.Scatterv([send, some], receive, root)
    elif name == "Gatherv":
        comm.Gatherv(send, [receive, some], root)
    elif name == "Alltoallv":
        backwards = [sum(pairs[rank + 1 :]) for rank in range(SIZE)]
        comm.Alltoallv(send if in_place else [send, pairs], [receive, pairs, backwards, "f"])
    elif name == "Reduce_scatter":
        comm.Reduce_scatter(send, receive, counts)
    else:
        getattr(comm, name)(send, receive, **({"root": root} if is_rooted else {}))
    return arrays


COLLECTIVES = [
    *("Allreduce", "Reduce", "Bcast", "Scatter", "Gather", "Allgather", "Allgatherv", "Alltoall"),
    *("Reduce_scatter", "Reduce_scatter_block", "Scan", "Exscan"),
    *("Scatterv", "Gatherv", "Alltoallv"),
]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("name", COLLECTIVES)
def test_collectives_of_several_slices(direct, on_cpu, name, in_place):
    block, before = BUFFER_BYTES // 4 + 13, direct.stats().direct_gpu_calls
    arrays = call_collective(direct, name, block, in_place, gpu)
    expected = call_collective(on_cpu, name, block, in_place, np.array)
    assert direct.stats().direct_gpu_calls == before + 1
    for array, values in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(array.get(), values)


def test_random_calls_with_random_kinds_of_memory(on_cpu):
    comm = hccl_mpi.Comm(MPI.COMM_WORLD.Dup(), gpu_path="direct", deterministic="strict")
    shared, own, calls = random.Random(0), random.Random(RANK), 24

    def place(values):
        array = copy_to_any_memory(own, values) if mixes_kinds else gpu(values)
        return values if array is None else array

    for _ in range(calls):
        call = shared.choice(COLLECTIVES), shared.randrange(MIB // 3), shared.random() < 0.5
        mixes_kinds = shared.random() < 0.5
        arrays = call_collective(comm, *call, place)
        for array, values in zip(arrays, call_collective(on_cpu, *call, np.array), strict=True):
            assert_holds(array, values)
    assert 0 < comm.stats().direct_gpu_calls < calls


def total_of(on_cpu, values):
    on_cpu.Allreduce(values, total := np.empty_like(values))
    return total


@pytest.mark.parametrize("protocol", ["v2", "v3", "dlpack"])
def test_it_waits_for_the_arrays_stream(direct, on_cpu, protocol):
    values = numbers(MIB // 4)
    sent, received = (
        gpu(np.zeros_like(values), stream=Stream(DEVICE), protocol=protocol) for _ in range(2)
    )
    received.set_late(-1, 0.02 * (SIZE - RANK))
    sent.set_late(values, 0.02 * (RANK + 1))
    direct.Allreduce(sent, received)
    np.testing.assert_array_equal(received.get(), total_of(on_cpu, values))


def test_arrays_may_be_unaligned_managed_or_on_another_gpu(direct, on_cpu):
    values, before = numbers(MIB // 4), direct.stats().direct_gpu_calls
    received = GpuArray(values, (DEVICE + 1) % device_count())
    direct.Allreduce(gpu(values, kind="managed")[1:], received[:-1])
    assert direct.stats().direct_gpu_calls == before + 1
    np.testing.assert_array_equal(received.get(), [*total_of(on_cpu, values[1:]), values[-1]])


@pytest.mark.parametrize("odd_one", ["host", "strided"])
def test_one_ranks_memory_makes_all_stage(direct, odd_one):
    values, before = np.arange(MIB // 4) + RANK, direct.stats().direct_gpu_calls
    kinds = {"host": values, "strided": gpu(values.repeat(2))[::2]}
    received = gpu(np.zeros_like(values))
    direct.Allreduce(kinds[odd_one] if RANK == 1 else gpu(values), received, MPI.MAX)
    assert direct.stats().direct_gpu_calls == before
    np.testing.assert_array_equal(received.get(), values - RANK + SIZE - 1)


def test_one_large_block_makes_an_alltoallv_direct_on_all_ranks(direct):
    for length, is_direct in (MIB, True), (5, False):
        counts = np.ones((SIZE, SIZE), int)
        counts[0, 1] = length
        received, before = gpu(np.zeros(counts[:, RANK].sum())), direct.stats().direct_gpu_calls
        sent = gpu(np.full(counts[RANK].sum(), RANK + 1.0))
        direct.Alltoallv([sent, counts[RANK]], [received, counts[:, RANK]])
        assert_holds(received, np.arange(1, SIZE + 1).repeat(counts[:, RANK]))
        assert direct.stats().direct_gpu_calls == before + is_direct


def test_an_alltoallw_without_gaps(direct):
    length, before = MIB // 8, direct.stats().direct_gpu_calls
    row = MPI.DOUBLE.Create_contiguous(length).Commit()
    places = [8 * length * rank for rank in range(SIZE)]
    sent = gpu((np.arange(SIZE) + 10.0 * RANK).repeat(length))
    received = gpu(np.zeros(SIZE * length))
    direct.Alltoallw(
        [sent, [1] * SIZE, places, [row] * SIZE],
        [received, [length] * SIZE, places, [MPI.DOUBLE] * SIZE],
    )
    assert_holds(received, (10.0 * np.arange(SIZE) + RANK).repeat(length))
    assert direct.stats().direct_gpu_calls == before + 1
    row.Free()


def test_a_gatherv_with_spare_room_or_a_small_block_on_the_host_is_staged(direct):
    lengths, before = [MIB // 4, *[2] * (SIZE - 1)], direct.stats().direct_gpu_calls
    for spare, place in (1, gpu), (0, np.array if RANK == 1 else gpu):
        room = gpu(np.full(sum(lengths) + spare, -1))
        counts = [*lengths[:-1], lengths[-1] + spare]
        direct.Gatherv(place(np.full(lengths[RANK], RANK)), [room, counts])
        if RANK == 0:
            assert_holds(room, [*np.arange(SIZE).repeat(lengths), *[-1] * spare])
    assert direct.stats().direct_gpu_calls == before


@pytest.mark.parametrize("differs", ["count", "type"])
def test_a_mismatch_is_reported_as_on_the_host(differs):
    comm = hccl_mpi.Comm(MPI.COMM_WORLD.Dup(), gpu_path="direct", timeout=60)
    dtype = np.int32 if (differs, RANK) == ("type", 1) else np.float32
    sent, received = (gpu(np.zeros(SIZE * MIB // 4, dtype)) for _ in range(2))
    counts = [MIB // 4 - ((differs, RANK, rank) == ("count", 1, 0)) for rank in range(SIZE)]

    def communicate():
        comm.Alltoallv([sent, counts], [received, [MIB // 4] * SIZE])
        comm.Barrier()

    with pytest.raises(hccl_mpi.MismatchError):
        communicate()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constant is that of x86")
def test_another_rounding_mode_makes_all_stage(direct):
    upward, set_rounding = 0x800, ctypes.CDLL("libm.so.6").fesetround
    array = gpu(np.full(MIB // 4, 1e-30 if RANK else 1, np.float32))
    set_rounding(upward)
    try:
        direct.Allreduce(MPI.IN_PLACE, array)
    finally:
        set_rounding(0)
    assert (array.get() > 1).all()


def test_calls_on_several_communicators_take_turns(direct, on_cpu):
    comms = [direct.Dup() for _ in range(4)]
    values = [numbers(MIB, seed) for seed in range(len(comms))]
    arrays = [*map(gpu, values)]
    order = np.random.default_rng(RANK).permutation(len(comms))
    MPI.Request.Waitall([comms[i].Iallreduce(MPI.IN_PLACE, arrays[i]) for i in order])
    for comm, array, own in zip(comms, arrays, values, strict=True):
        np.testing.assert_array_equal(array.get(), total_of(on_cpu, own))
        assert comm.stats().direct_gpu_calls == 1
        comm.Free()


def test_a_persistent_call_reads_new_data_at_each_start(direct, on_cpu):
    sent, received = gpu(numbers(MIB // 4)), gpu(numbers(MIB // 4))
    request, before = direct.Allreduce_init(sent, received), direct.stats().direct_gpu_calls
    for seed in (1, 2):
        sent.set_late(values := numbers(MIB // 4, seed))
        request.Start()
        request.Wait()
        np.testing.assert_array_equal(received.get(), total_of(on_cpu, values))
    request.Free()
    assert direct.stats().direct_gpu_calls == before + 2


def test_a_part_of_the_ranks_in_another_order(direct):
    part = direct.Split(RANK < 2, -RANK)
    received = gpu(np.zeros((part.size, MIB // 4), np.int32))
    part.Allgather(gpu(np.full(MIB // 4, RANK, np.int32)), received)
    assert (part.allgather(RANK) == received.get().T).all()
    assert part.stats().direct_gpu_calls == (part.size > 1)
    part.Free()


@pytest.mark.skipif(not IS_STAND_IN, reason="only the stand-in counts")
def test_the_set_up_happens_once_and_no_call_waits_for_the_whole_device(direct):
    array = gpu(numbers(2 * BUFFER_BYTES), stream=Stream(DEVICE))
    direct.Allreduce(MPI.IN_PLACE, array)
    names = "cuMemAlloc", "cuIpcOpenMemHandle", "cuModuleLoadData", "cuCtxSynchronize"
    before = [*map(count, (*names, "pinned_bytes"))]
    other = direct.Dup()
    other.Allreduce(MPI.IN_PLACE, array)
    assert other.stats().direct_gpu_calls == 1
    assert [*map(count, (*names, "pinned_bytes"))] == before
    other.Free()


def test_explain_names_the_path_that_calls_take(direct, on_cpu):
    for comm, nbytes, path in [
        (direct, MIB // 2, "staged"),
        (direct, MIB // 2 + 1, "direct"),
        (on_cpu, MIB, "staged"),
    ]:
        before = comm.stats().direct_gpu_calls
        comm.Bcast(gpu(np.zeros(nbytes, np.uint8)))
        assert comm.stats().direct_gpu_calls - before == (path == "direct")
        assert comm.explain("Bcast", nbytes).gpu_path == path
    assert direct.explain("Alltoallv", 8).gpu_path == "staged"
    assert direct.explain("Alltoallv", MIB).gpu_path == "direct"
    assert "direct" in str(direct.explain("Allreduce", MIB))
