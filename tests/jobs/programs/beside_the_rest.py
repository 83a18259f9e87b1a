"""Collectives beside the rest of MPI and Python, on 2 ranks: beside_the_rest.py CASE DIRECTORY."""

import importlib
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

world = MPI.COMM_WORLD


def interleaved_file():
    mode = MPI.MODE_CREATE | MPI.MODE_WRONLY | MPI.MODE_DELETE_ON_CLOSE
    file = MPI.File.Open(world, str(Path(sys.argv[2]) / "data"), mode)
    file.Set_view(8 * world.rank, MPI.DOUBLE, MPI.DOUBLE.Create_vector(100, 1, 2).Commit())
    return file


def nonblocking_file_calls():
    """Long enough for the watchdog to wake several times."""
    file, values, began = interleaved_file(), np.ones(100), time.monotonic()
    while world.bcast(time.monotonic() - began < 2):
        file.Seek(0)
        file.Iwrite_all(values).Wait()
    file.Close()


def a_files_request_beside_ours():
    file, values = interleaved_file(), np.ones(100)
    for all_at_once in MPI.Request.Waitall, MPI.Request.Testall:
        write = file.Iwrite_all(values)
        if world.rank:
            write.Wait()
        requests = [write, world.Ibarrier()]
        while not all_at_once(requests):
            pass
    file.Close()


def after_a_subinterpreter():
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = importlib.import_module(name)
    interpreters.destroy(interpreters.create())
    copy = MPI.Intracomm(world).Dup()
    assert copy.allreduce(1) == 2
    copy.Free()


def a_handle_outlives_its_request_object():
    handle = world.Barrier_init().handle
    other = world.Recv_init(bytearray(1))
    assert other.handle != handle
    with pytest.raises(MPI.Exception):
        MPI.Prequest.fromhandle(handle).Start()
    other.Free()


def a_call_that_mpi_ran_lets_go_of_its_buffers():
    op, sent, received = MPI.Op.Create(lambda *_: None, True), *map(bytearray, [40 << 20] * 2)
    time.sleep(0.3 * world.rank)
    world.Iallreduce(sent, received, op).Wait()
    received.clear()
    assert world.stats().handed_to_mpi


def a_python_op_on_a_plain_communicator():
    def add(left, right, _):
        np.frombuffer(right)[:] += np.frombuffer(left)

    op, values = MPI.Op.Create(add, True), np.ones(4)
    for _ in range(20):
        request, began = MPI.Intracomm(world).Iallreduce(MPI.IN_PLACE, values, op), time.monotonic()
        while time.monotonic() - began < 0.03:  # mpi4py keeps the GIL in these calls.
            MPI.DOUBLE.Create_contiguous(2).Free()
        request.Wait()
    assert (values == 2**20).all()


def an_attribute_duplicates_its_own_communicator():
    key, outer = MPI.Comm.Create_keyval(lambda comm, key, inner: inner.Dup()), world.Dup()
    outer.Set_attr(key, MPI.Intracomm(world).Dup())
    copy = (MPI.Intracomm(outer) if world.rank else outer).Dup()
    copy.Get_attr(key).Allreduce(MPI.IN_PLACE, total := np.ones(1))
    assert total == 2


def a_datatype_is_freed_before_mpi_starts_its_call():
    """Run it without threads."""
    values, evens = np.arange(4.0) + 10 * world.rank, MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
    request = world.Bcast_init([values, 1, evens])
    if MPI.get_vendor() < ("Open MPI", (5,)):  # Its own persistent calls do not survive this.
        evens.Free()
    request.Start()
    request.Wait()
    request.Free()
    assert values.tolist() == [0, 1 + 10 * world.rank, 2, 3 + 10 * world.rank]


globals()[sys.argv[1]]()
