"""Collectives on GPU arrays. The differential tester covers all their forms and datatypes."""

import contextlib
import ctypes
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_arrays import ILLEGAL_ADDRESS, OUT_OF_MEMORY, GpuArray, Stream, count, driver, failing
from gpu_cases import (
    NEXT,
    PREVIOUS,
    PROTOCOLS,
    RANK,
    SIZE,
    as_numpy_subclass,
    assert_holds,
    comm_with,
    late,
    needs_stand_in,
    no_wait_for_all_streams,
)
from mpi4py import MPI

import hccl_mpi

RANKS = np.arange(SIZE)
TOTAL = RANKS.sum()
MANY_SLICES = 70_001  # Elements, with a small buffer_size.


@pytest.mark.parametrize("kind", ["device", "pool", "managed", "pinned"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_waits_for_the_streams_of_both_its_buffers(protocol, kind):
    if (protocol, kind) == ("dlpack", "pinned"):
        pytest.skip("DLPack gives pinned memory no stream")
    own = late(np.full(5, RANK + 0.5), protocol=protocol, kind=kind)
    total = late(np.zeros(5), 0.02, stream=Stream(), device=0, protocol=protocol, kind=kind)
    comm_with().Allreduce(own, total)
    assert_holds(total, np.full(5, TOTAL + SIZE / 2))


@pytest.mark.parametrize("kind", ["managed", "pinned"])
def test_a_call_waits_for_the_stream_of_a_subclass_of_numpys_array(kind):
    values = late(np.zeros(5), kind=kind)
    array = as_numpy_subclass(values)
    for step in range(3):  # A repeated call must wait too.
        values.set_late(np.full(5, RANK + step))
        comm_with().Allreduce(MPI.IN_PLACE, array)
        assert_holds(values, np.full(5, TOTAL + SIZE * step))


class CupyArray:
    """As CuPy's, it names the current stream of the current device, which may not be its own."""

    def __init__(self, array):
        self.array, self.current_stream = array, Stream(1 - array.device)

    @property
    @contextlib.contextmanager
    def device(self):
        other, self.current_stream = self.current_stream, self.array.stream
        yield
        self.current_stream = other

    @property
    def __cuda_array_interface__(self):
        return self.array.__cuda_array_interface__ | {"stream": self.current_stream.handle.value}

    def __dlpack_device__(self):
        return 2, self.array.device


@needs_stand_in
def test_a_cupy_array_on_another_device_than_the_current_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=CupyArray))
    values = late(np.ones(3))
    comm_with().Allreduce(MPI.IN_PLACE, CupyArray(values))
    assert_holds(values, np.full(3, SIZE))


@pytest.mark.parametrize("protocol", ["v3", "dlpack"])
def test_a_call_waits_for_no_other_stream(protocol):
    values = late(np.ones(3), protocol=protocol)
    comm_with().Allreduce(MPI.IN_PLACE, values)
    with no_wait_for_all_streams():
        comm_with().Allreduce(MPI.IN_PLACE, values)
        comm_with().Sendrecv_replace(values, NEXT, source=PREVIOUS)
        assert_holds(values, np.full(3, SIZE**2))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_nonblocking_call_returns_at_once_and_ends_in_mpis_own_wait(protocol):
    comm_with().Iallreduce(MPI.IN_PLACE, late(np.ones(3))).Wait()
    values = late(np.ones(3), 0.5, protocol=protocol)
    began = time.monotonic()
    request = comm_with().Iallreduce(MPI.IN_PLACE, values)
    assert time.monotonic() - began < 0.4
    handle, status = ctypes.c_uint64(request.handle % 2**64), (ctypes.c_char * 64)()
    assert ctypes.CDLL(MPI.__file__).PMPI_Wait(ctypes.byref(handle), status) == 0
    assert_holds(values, np.full(3, SIZE))


def test_a_nonblocking_call_goes_on_while_another_stream_captures_a_graph():
    values = late(np.ones(3), 0.1)
    request = comm_with().Iallreduce(MPI.IN_PLACE, values)
    with Stream(values.device).capturing():
        request.Wait()
    assert_holds(values, np.full(3, SIZE))
    driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode := ctypes.c_int()))
    assert mode.value == 0


@pytest.mark.parametrize("links", ["auto", "p2p"])
@pytest.mark.parametrize("on_gpu", [late, late if RANK else np.array], ids=["all", "mixed"])
def test_calls_of_many_slices(links, on_gpu):
    comm = comm_with(buffer_size=256 << 10, links=links)
    steps = np.arange(SIZE * MANY_SLICES, dtype=float)
    blocks = steps.reshape(SIZE, -1)
    comm.Allreduce(on_gpu(steps + RANK), total := on_gpu(0 * steps))
    assert_holds(total, SIZE * steps + TOTAL)
    comm.Alltoall(MPI.IN_PLACE, swapped := on_gpu(blocks + RANK))
    assert_holds(swapped, blocks[RANK] + RANKS[:, None])
    comm.Allgather(on_gpu(blocks[RANK]), gathered := on_gpu(0 * blocks))
    assert_holds(gathered, blocks)
    counts = [MANY_SLICES // 3, *[MANY_SLICES] * (SIZE - 1)]
    comm.Reduce_scatter(MPI.IN_PLACE, both := on_gpu(steps[: sum(counts)]), counts)
    expected = steps[: sum(counts)].copy()
    expected[: counts[RANK]] = SIZE * steps[sum(counts[:RANK]) :][: counts[RANK]]
    assert_holds(both, expected)


def test_a_gatherv_leaves_spare_room_alone():
    room = late(np.full((SIZE, 4), -1))
    comm_with().Gatherv(late(np.full(2, RANK)), [room, [4] * SIZE])
    assert_holds(room, [[each, each, -1, -1] if RANK == 0 else [-1] * 4 for each in RANKS])


@needs_stand_in
def test_pinned_memory_does_not_grow_with_the_call():
    values = late(np.ones(4 << 20))
    before = count("pinned_bytes"), count("device_bytes")
    comm_with().Allreduce(MPI.IN_PLACE, values)
    assert count("pinned_bytes") - before[0] <= values.memory.size // 4
    assert count("device_bytes") <= before[1]
    assert (values.get() == SIZE).all()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("index", [np.s_[1:-1, 2], np.s_[::2, 1:4], np.s_[::-1, ::-2]])
def test_a_view_gets_only_its_own_elements(protocol, index):
    expected = np.arange(42.0).reshape(7, 6)
    whole = late(expected, protocol=protocol)
    comm_with().Allreduce(MPI.IN_PLACE, whole[index])
    expected[index] *= SIZE
    assert_holds(whole, expected)


def test_what_is_written_into_the_gaps_during_a_call_stays():
    whole = late(np.full(6, RANK))
    time.sleep(0 if RANK else 0.2)
    request = comm_with().Ibcast(whole[::2])
    time.sleep(0.05)
    whole[1::2].set_late(77, 0) if RANK else request.Wait()
    whole.stream.synchronize()
    request.Wait()
    assert_holds(whole[1::2], [77 if RANK else 0] * 3)
    assert_holds(whole[::2], [0] * 3)


def test_interleaved_buffers_and_fortran_order():
    whole = late(np.arange(8.0))
    comm_with().Allreduce(whole[::2], whole[1::2])
    assert_holds(whole[1::2], SIZE * np.arange(0, 8.0, 2))
    values = np.arange(24.0).reshape(4, 6)
    table = late(np.zeros((3, 4))).T if RANK else late(values)[:, ::2]
    comm_with().Bcast(table)
    assert_holds(table, values[:, ::2])


@pytest.mark.parametrize("dtype", ["f2", "c8", "u2", "?"])
@pytest.mark.parametrize("protocol", ["v3", "dlpack"])
def test_results_have_the_bits_of_those_on_the_host(protocol, dtype):
    values = (np.random.default_rng(RANK).random(3000) * 9).astype(dtype)
    op, array = MPI.LXOR if dtype == "?" else MPI.SUM, late(values, protocol=protocol)
    for each in array, values:
        comm_with().Allreduce(MPI.IN_PLACE, each, op)
    assert array.get().tobytes() == values.tobytes()


@pytest.mark.parametrize("on_gpu", ["sent", "received"])
def test_blocks_that_hosts_would_read_in_one_go_reach_a_gpu_in_slices(on_gpu):
    block = np.arange((1 << 20) + 5)
    buffers = {"sent": block + 1e7 * RANK + 1e8 * RANKS[:, None]}
    buffers["received"] = np.zeros_like(buffers["sent"])
    if RANK == 0:
        buffers[on_gpu] = late(buffers[on_gpu])
    comm_with().Alltoall(*buffers.values())
    received = buffers["received"]
    received = received.get() if isinstance(received, GpuArray) else received
    assert (received == block + 1e7 * RANKS[:, None] + 1e8 * RANK).all()


def test_bare_addresses():
    own, total = late(np.ones(3)), late(np.zeros(3))
    absolute = MPI.DOUBLE.Create_hindexed([3], [total.address]).Commit()
    comm_with().Allreduce(*([MPI.buffer.fromaddress(e.address, 0), 3, "d"] for e in (own, total)))
    assert_holds(total, [SIZE] * 3)
    total.set_late(RANK)
    comm_with().Bcast([MPI.BOTTOM, 1, absolute], 1)
    assert_holds(total, [1] * 3)
    absolute.Free()


def test_a_read_only_array_can_only_be_sent():
    class Immutable:
        array = late(np.ones(2))
        __cuda_array_interface__ = array.__cuda_array_interface__ | {"data": (array.address, True)}

    comm_with().Allreduce(Immutable(), total := np.zeros(2))
    assert_holds(total, [SIZE] * 2)
    with pytest.raises(ValueError, match="recvbuf is read-only"):
        comm_with().Allreduce(total, Immutable())


def test_neighbours_exchange_halos_in_one_array():
    line = comm_with().Create_cart([SIZE])
    grid = late(np.full((3, 4), float(RANK)))
    column = MPI.DOUBLE.Create_vector(3, 1, 4).Commit()
    line.Neighbor_alltoallw(*([grid, [1, 1], at, [column] * 2] for at in ([8, 16], [0, 24])))
    assert_holds(grid, [[max(RANK - 1, 0), RANK, RANK, min(RANK + 1, SIZE - 1)]] * 3)
    column.Free()
    line.Free()


def test_a_batch_with_a_transfer_to_oneself():
    values = np.arange(100_000) + RANK
    sent, far, near = late(values), late(0 * values), late(0 * values)
    comm_with().batch_send_recv([(sent, NEXT), (sent, RANK)], [(far, PREVIOUS), (near, RANK)])
    assert_holds(far, values - RANK + PREVIOUS)
    assert_holds(near, values)


@pytest.mark.parametrize("protocol", ["v3", "dlpack"])
def test_each_start_and_each_replay_waits_for_the_latest_work(protocol):
    comm, values = comm_with(), late(np.zeros(2), protocol=protocol)
    request = comm.Allreduce_init(MPI.IN_PLACE, values)
    stream = comm.stream()
    with stream.capture() as graph:
        stream.Allreduce(MPI.IN_PLACE, values)
    for step in 1, 2:
        values.set_late(step)
        request.Start()
        request.Wait()
        assert_holds(values, [step * SIZE] * 2)
        values.set_late(-step)
        graph.replay()
        assert_holds(values, [-step * SIZE] * 2)
    request.Free()


@pytest.mark.parametrize("protocol", ["v3", "dlpack"])
@pytest.mark.parametrize("form", ["collective", "graph", "messages"])
def test_a_start_waits_for_the_stream_that_the_array_names_then_and_no_other(form, protocol):
    comm, values = comm_with(), GpuArray(np.zeros(2), stream=Stream(), protocol=protocol)
    if form == "graph":
        with (stream := comm.stream()).capture() as graph:
            stream.Allreduce(MPI.IN_PLACE, values)
    elif form == "collective":
        requests = [comm.Allreduce_init(MPI.IN_PLACE, values)]
    else:
        requests = [comm.Recv_init(values[:1], PREVIOUS), comm.Send_init(values[1:], NEXT)]
    values.stream.handle = Stream(values.device).handle  # Its views share the object.
    with no_wait_for_all_streams():
        for step in 1, 2:
            values.set_late([0, step])
            if form == "graph":
                graph.replay()
            else:
                MPI.Prequest.Startall(requests)
                MPI.Request.Waitall(requests)
            assert_holds(values, [step, step] if form == "messages" else [0, step * SIZE])
    for each in [] if form == "graph" else requests:
        each.Free()


class PooledArray:
    """As CuPy's, it says which array it views, and other arrays share the allocation."""

    def __init__(self, array, base=None):
        self.__cuda_array_interface__, self.base = array.__cuda_array_interface__, base


def test_a_datatype_may_leave_a_view_but_not_the_array_that_it_views():
    column = MPI.DOUBLE.Create_vector(3, 1, 4).Commit()
    grid = late(np.full(12, float(RANK)))
    pooled = PooledArray(grid[:10])
    for mark in grid[3:4], PooledArray(grid[1:2], pooled):
        comm_with().Bcast([mark, 1, column])
    assert_holds(grid, [RANK, 0, RANK, 0] * 3)
    for mark in grid[4:], PooledArray(grid[2:3], pooled), PooledArray(grid[:8]):
        with pytest.raises(ValueError, match="buf is too small"):
            comm_with().Bcast([mark, 1, column])
    column.Free()


def test_reduce_scatter_finds_its_counts():
    comm_with().Reduce_scatter(late(np.ones(TOTAL + SIZE)), own := late(np.zeros(RANK + 1)))
    assert_holds(own, [SIZE] * (RANK + 1))


def test_a_call_that_only_mpi_can_run():
    def add(left, right, _):
        np.frombuffer(right)[:] += np.frombuffer(left)

    comm, op = comm_with(buffer_size=64 << 10), MPI.Op.Create(add, commute=False)
    before = sum(comm.stats().handed_to_mpi.values())
    comm.Allreduce(late(np.ones(100_000)), total := late(np.zeros(100_000)), op)
    assert (total.get() == SIZE).all()
    assert sum(comm.stats().handed_to_mpi.values()) == before + 1
    op.Free()


def test_collectives_of_an_intercommunicator():
    is_first = RANK == 0
    half = comm_with().Split(is_first)
    both = half.Create_intercomm(0, MPI.COMM_WORLD, int(is_first))
    others = RANKS[1:] if is_first else RANKS[:1]
    with no_wait_for_all_streams():
        both.Iallgather(late(np.array([RANK])), gathered := late(0 * others - 1)).Wait()
    assert_holds(gathered, others)
    values = late(np.array([RANK + 5]))
    both.Reduce(*((None, values, MPI.SUM, MPI.ROOT) if is_first else (values, None, MPI.SUM, 0)))
    assert_holds(values, [(others + 5).sum() if is_first else RANK + 5])
    both.Free()
    half.Free()


def test_the_current_context_stays_as_it_was():
    comm_with().Allreduce(MPI.IN_PLACE, late(np.ones(2)))
    assert driver.cuCtxGetCurrent(ctypes.byref(context := ctypes.c_void_p(1))) == 0
    assert context.value is None


def test_a_mismatch_is_reported_as_on_the_host():
    comm = hccl_mpi.Comm(MPI.COMM_WORLD, timeout=60)
    with pytest.raises(hccl_mpi.MismatchError, match="count: 3 on rank 0, 2 on rank"):
        comm.Allreduce(MPI.IN_PLACE, late(np.ones(2 if RANK else 3)))


@needs_stand_in
@pytest.mark.parametrize(
    ("function", "error", "after", "elements"),
    [
        ("cuMemHostRegister", OUT_OF_MEMORY, 0, 5555),  # No other test has pinned that much.
        ("cuEventRecord", ILLEGAL_ADDRESS, 0, 3),
        ("cuEventQuery", ILLEGAL_ADDRESS, 0, 3),
        ("cuMemcpyAsync", ILLEGAL_ADDRESS, 0, 3),
        ("cuMemcpyAsync", ILLEGAL_ADDRESS, 9, 1 << 20),
        ("cuPointerGetAttributes", ILLEGAL_ADDRESS, 0, 3),
    ],
)
def test_an_error_of_the_driver_reaches_every_rank(function, error, after, elements):
    comm = hccl_mpi.Comm(MPI.COMM_WORLD, timeout=60)
    values = GpuArray(np.ones(elements))
    name = "OUT_OF_MEMORY" if error == OUT_OF_MEMORY else "ILLEGAL_ADDRESS"
    with (
        pytest.raises(hccl_mpi.HcclError, match=f"rank 1 failed on a GPU buffer: .*{name}"),
        failing(function, error if RANK == 1 else 0, after),
    ):
        comm.Allreduce(MPI.IN_PLACE, values)
    comm.resume()
    values.set_late(2)
    comm.Allreduce(MPI.IN_PLACE, values)
    assert (values.get() == 2 * SIZE).all()


def test_explain_names_the_path_and_the_device():
    comm_with().Allreduce(MPI.IN_PLACE, values := late(np.ones(2)))
    text = str(comm_with().explain("Allreduce", 1 << 20))
    assert "pinned host memory" in text and f"GPU {values.device} (" in text
