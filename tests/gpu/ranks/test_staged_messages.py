"""The program's own sends and receives on GPU arrays, and the calls that refuse those."""

import ctypes

import numpy as np
import pytest
from gpu_arrays import ILLEGAL_ADDRESS, OUT_OF_MEMORY, count, failing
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
)
from mpi4py import MPI

from hccl_mpi.runtime.gpus import mpi_is_cuda_aware

COMM = comm_with()
OWN, PREVIOUS_VALUES = np.arange(4.0) + RANK, np.arange(4.0) + PREVIOUS

needs_unaware_mpi = pytest.mark.skipif(mpi_is_cuda_aware(), reason="this MPI takes GPU memory")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("send", ["Send", "Ssend", "Rsend", "Isend", "Issend"])
def test_a_wildcard_receive_gets_only_what_was_sent(send, protocol):
    room, status = late(np.full(6, -1.0), 0.02, protocol=protocol), MPI.Status()
    receive = COMM.Irecv(room)
    COMM.Barrier()
    sent = getattr(COMM, send)(late(OWN, protocol=protocol), NEXT, 7) or MPI.Request()
    receive.Wait(status)
    sent.Wait()
    assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (PREVIOUS, 7, 4)
    assert_holds(room, [*PREVIOUS_VALUES, -1, -1])
    COMM.Barrier()


def _poll(test):
    def wait(requests):
        while any(requests):
            test(requests)

    return wait


def _look_then_free(requests):
    for each in requests:
        while not each.Get_status():
            pass
        each.Free()


WAYS = {
    **{name: _poll(getattr(MPI.Request, name)) for name in ("Waitall", "Waitany", "Waitsome")},
    **{name: _poll(getattr(MPI.Request, name)) for name in ("Testall", "Testany", "Testsome")},
    "Get_status": _look_then_free,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("beside_a_collective", [False, True])
def test_every_wait_and_test_delivers(way, beside_a_collective):
    rooms = [late(0 * OWN, 0) if tag % 3 else 0 * OWN for tag in range(6)]
    requests = [COMM.Irecv(room, PREVIOUS, tag) for tag, room in enumerate(rooms)]
    requests += [COMM.Isend(late(OWN + tag, 0), NEXT, tag) for tag in range(6)]
    WAYS[way]([COMM.Ibarrier(), *requests] if beside_a_collective else requests)
    for tag, room in enumerate(rooms):
        assert_holds(room, PREVIOUS_VALUES + tag)


def test_a_message_from_the_host_does_not_overtake_one_from_the_gpu():
    requests = [COMM.Isend(late(OWN, 0.05), NEXT), COMM.Isend(-OWN, NEXT)]
    COMM.Recv(first := 0 * OWN, PREVIOUS)
    COMM.Recv(second := late(0 * OWN), PREVIOUS)
    MPI.Request.Waitall(requests)
    assert_holds(first, PREVIOUS_VALUES)
    assert_holds(second, -PREVIOUS_VALUES)


@pytest.mark.parametrize("rows", [3, 50_000])
def test_columns_travel_by_a_datatype(rows):
    column = MPI.DOUBLE.Create_vector(rows, 1, 3).Commit()
    grid, status = late(np.full(3 * rows, float(RANK))), MPI.Status()
    COMM.Sendrecv([grid, 1, column], NEXT, 0, [grid[1:], 1, column], PREVIOUS, 0, status)
    assert status.Get_count(column) == 1
    COMM.Sendrecv_replace([grid[2:], 1, column], PREVIOUS, source=NEXT)
    assert_holds(grid, [RANK, PREVIOUS, NEXT] * rows)
    column.Free()


def test_a_buffer_at_the_bottom_may_span_allocations():
    parts = late(OWN), late(-OWN)
    both = MPI.DOUBLE.Create_hindexed([4, 4], sorted(each.address for each in parts)).Commit()
    COMM.Sendrecv_replace([MPI.BOTTOM, 1, both], NEXT, source=PREVIOUS)
    assert sorted(each.get()[3] for each in parts) == [-3 - PREVIOUS, 3 + PREVIOUS]
    both.Free()


def test_persistent_requests_read_and_write_at_every_start():
    sent, room = late(OWN), late(0 * OWN)
    requests = [COMM.Recv_init(room, PREVIOUS), COMM.Send_init(sent, NEXT)]
    for step in range(3):
        sent.set_late(OWN + step)
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        assert_holds(room, PREVIOUS_VALUES + step)
    room.set_late(5)
    MPI.Request.Waitall(requests)
    assert_holds(room, [5] * 4)
    for each in requests:
        each.Free()


@pytest.mark.parametrize("blocks", [True, False])
def test_a_matched_receive(blocks):
    sent, room = COMM.Isend(late(OWN), NEXT), late(0 * OWN)
    message = COMM.Mprobe(PREVIOUS)
    message.Recv(room) if blocks else message.Irecv(room).Wait()
    sent.Wait()
    assert_holds(room, PREVIOUS_VALUES)


@pytest.mark.skipif(MPI.Get_version() < (4, 0), reason="needs MPI 4")
def test_a_nonblocking_exchange():
    COMM.Isendrecv(late(OWN), NEXT, 0, room := late(0 * OWN), PREVIOUS, 0).Wait()
    COMM.Isendrecv_replace(room, PREVIOUS, 0, NEXT, 0).Wait()
    assert_holds(room, OWN)


def test_a_cancelled_receive_and_a_freed_send():
    unused, status = late(OWN), MPI.Status()
    (request := COMM.Irecv(unused, PREVIOUS, 99)).Cancel()
    request.Wait(status)
    assert status.Is_cancelled()
    assert_holds(unused, OWN)
    sent = late(np.full(100_000, RANK))
    COMM.Isend(sent, NEXT).Free()
    COMM.Sendrecv_replace(other := late(np.full(100_000, -RANK)), NEXT, 1, PREVIOUS, 1)
    COMM.Recv(other, PREVIOUS)
    assert (other.get() == PREVIOUS).all()
    COMM.Barrier()


@needs_stand_in
def test_messages_give_their_pinned_memory_back():
    values = late(OWN)
    COMM.Sendrecv_replace(values, NEXT, source=PREVIOUS)
    before = count("pinned_bytes")
    for _ in range(30):
        MPI.Request.Waitall([COMM.Irecv(values[:2], PREVIOUS), COMM.Isend(values[2:], NEXT)])
    assert count("pinned_bytes") - before <= 8 << 10


@needs_stand_in
@needs_unaware_mpi
def test_an_error_in_the_delivery_is_raised_and_holds_no_peer_up():
    sent, room = COMM.Isend(late(OWN), NEXT), late(0 * OWN)
    with (
        failing("cuMemcpyAsync", ILLEGAL_ADDRESS),
        pytest.raises(MPI.Exception, match="failed on a GPU buffer: cuMemcpyAsync returned"),
    ):
        COMM.Recv(room, PREVIOUS)
    sent.Wait()


@needs_stand_in
def test_a_message_needs_no_pinned_memory():
    values = late(np.full(77_777, RANK))  # No other test has pinned that much.
    with failing("cuMemHostRegister", OUT_OF_MEMORY):
        COMM.Sendrecv_replace(values, NEXT, source=PREVIOUS)
    assert (values.get() == PREVIOUS).all()


def call_past_the_library(function, request):
    """Returns the error code and the status."""
    handle, status = ctypes.c_uint64(request.handle % 2**64), MPI.Status()
    rest = [ctypes.c_void_p(MPI._addressof(status))] * (function == "PMPI_Wait")
    return getattr(ctypes.CDLL(MPI.__file__), function)(ctypes.byref(handle), *rest), status


@needs_unaware_mpi
def test_mpis_own_wait_delivers():
    for step in range(3):  # MPI uses the handles again.
        room = late(np.full(6, -1.0))
        receive = COMM.Irecv(room, PREVIOUS)
        COMM.Barrier()
        sent = COMM.Issend(late(OWN + step), NEXT, 5)
        error, status = call_past_the_library("PMPI_Wait", receive)
        assert (error, status.source, status.tag) == (0, PREVIOUS, 5)
        assert status.Get_count(MPI.DOUBLE) == 4
        assert_holds(room, [*(PREVIOUS_VALUES + step), -1, -1])
        assert call_past_the_library("PMPI_Wait", sent)[0] == 0


@needs_unaware_mpi
def test_mpis_own_start_fails_and_sends_no_stale_data():
    request = COMM.Send_init(late(OWN), NEXT)
    assert call_past_the_library("PMPI_Start", request)[0] != 0
    request.Free()


@pytest.mark.parametrize("kind", ["managed", "pinned"])
@pytest.mark.parametrize("wrap", [lambda array: array, as_numpy_subclass], ids=["own", "NumPy's"])
def test_host_memory_that_names_a_stream_waits_for_it(kind, wrap):
    sent, room = late(OWN, 0.02, kind=kind), late(0 * OWN, 0.05, kind=kind)
    MPI.Request.Waitall([COMM.Irecv(wrap(room), PREVIOUS), COMM.Isend(wrap(sent), NEXT)])
    assert_holds(room, PREVIOUS_VALUES)
    room.set_late(-OWN)
    COMM.Sendrecv_replace(wrap(room), NEXT, source=PREVIOUS)
    assert_holds(room, -PREVIOUS_VALUES)


@pytest.mark.skipif(MPI.Get_version() < (4, 0), reason="needs MPI 4")
def test_an_exchange_writes_only_what_has_arrived():
    room = late(np.zeros(1000))
    if RANK:
        COMM.Barrier()
        if RANK == 1:
            COMM.Sendrecv(OWN, 0, recvbuf=0 * OWN, source=0)
        return
    request = COMM.Isendrecv(OWN, 1, 0, room, 1, 0)
    room[4:].set_late(7, 0)
    room.stream.synchronize()
    COMM.Barrier()
    request.Wait()
    assert_holds(room, [*(OWN + 1), *[7] * 996])


@needs_stand_in
@needs_unaware_mpi
def test_nothing_is_written_where_nothing_has_arrived():
    values, before = late(OWN), count("cuMemcpyAsync")
    request = COMM.Irecv(0 * OWN, PREVIOUS)
    COMM.Sendrecv_replace(values, NEXT, source=MPI.PROC_NULL)
    request.Wait()
    assert count("cuMemcpyAsync") == before + 1


def test_a_call_that_goes_to_mpi_writes_only_what_has_arrived():
    """Rank 0 makes its call, and then changes the spare room of each block."""
    half = MPI.COMM_WORLD.Split(RANK == 0)
    both = half.Create_intercomm(0, MPI.COMM_WORLD, int(RANK == 0))
    room = late(np.zeros((SIZE - 1, 6)))
    if RANK == 0:
        request = both.Igatherv(None, [room, [6] * (SIZE - 1)], MPI.ROOT)
        room[:, 4:].set_late(7, 0)
        room.stream.synchronize()
    COMM.Barrier()
    (both.Igatherv(OWN, None, 0) if RANK else request).Wait()
    if RANK == 0:
        assert_holds(room, [[*(OWN + rank), 7, 7] for rank in range(1, SIZE)])
    both.Free()
    half.Free()


@needs_unaware_mpi
def test_windows_and_files_refuse_gpu_memory(tmp_path):
    def refused(name):
        return pytest.raises(MPI.Exception, match=f"MPI_{name}(_c)? got a GPU buffer")

    values = late(OWN)
    with refused("Win_create"):
        MPI.Win.Create(values, comm=COMM)
    window = MPI.Win.Allocate(32, comm=COMM)
    window.Fence()
    with refused("Put"):
        window.Put(values, NEXT)
    window.Put(OWN, NEXT)
    window.Fence()
    assert_holds(np.frombuffer(window.tomemory()), PREVIOUS_VALUES)
    window.Free()
    file = MPI.File.Open(MPI.COMM_SELF, str(tmp_path / "data"), MPI.MODE_CREATE | MPI.MODE_RDWR)
    with refused("File_write_at"):
        file.Write_at(0, values)
    with refused("File_read_all"):
        file.Read_all(values)
    file.Close()
    with pytest.raises(ValueError, match="is a device buffer, expected host memory"):
        COMM.one_sided().register(values)
