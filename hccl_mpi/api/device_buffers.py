"""A blocking call with device memory goes to MPI if all ranks pass such memory. Otherwise it runs
here on host copies, which MPI makes, as only it can.

A rank with host memory knows of no vote, and may even have left the call. So the others hold
a barrier among themselves, on a queue of its own. Either that ends, or one of its ranks is found
to have started the call here.
"""

import inspect
import threading
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.api import collectives
from hccl_mpi.arguments.invocation import Invocation, owner_in
from hccl_mpi.arguments.memory import address_of, describe_tensor, dtype_of_code, is_on_device
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.native.elements import ON_DEVICE
from hccl_mpi.runtime import job
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.journals import Journal
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import CALL_KINDS, REDUCING, Collective

_lock = threading.Lock()

_FIRST_SERIAL = 1 << 62  # Beyond those of all other children.
SECONDS_BETWEEN_QUERIES = 0.01


class _OnDevice:
    """A call with this buffer goes to MPI, so all that runs here of it is a barrier."""

    __cuda_array_interface__: Any = None


def all_are_on_devices(session: Session) -> bool:
    """For a blocking call in which this rank is. A no stands for good, so it is waited for once."""
    recovery.check_ready(session)
    if session.stages_device_memory:
        return False
    call = lib.hccl_comm_status(session.comm).submitted + 1
    vote = session.make_queue(_FIRST_SERIAL + call)
    barrier = entry.bind(vote, None, None, 0, *Invocation(Collective.BCAST, None, _OnDevice()))
    entry.launch((barrier,))
    while not barrier.wait_at_most(SECONDS_BETWEEN_QUERIES):
        if _has_dissenter(session, vote, call):
            lib.hccl_comm_fail(vote.comm)
            session.stages_device_memory = True
            return False
    barrier.wait()
    return True


def _has_dissenter(session: Session, vote: Session, call: int) -> bool:
    """The answers to these queries are read in a later turn."""
    awaited = ffi.new("bool[]", session.size)
    lib.hccl_list_awaited(vote.comm, awaited)
    watchdog.attend()
    with watchdog.lock:
        journals = session.monitor.stall_detector.survey(session, call, awaited)
    return any(_dissents(each, call) for each in journals)


def _dissents(journal: Journal, call: int) -> bool:
    if journal.started < call:
        return journal.has_left or bool(journal.state)
    return journal.started > call or journal.signature(call).op != ON_DEVICE


def run_on_host_copies(session: Session, comm: MPI.Intracomm, call: Invocation) -> None:
    (sendbuf, _), (recvbuf, device) = _staged(call.sendbuf), _staged(call.recvbuf)
    sendbuf = recvbuf if call.sendbuf is call.recvbuf else sendbuf
    call = call._replace(sendbuf=sendbuf, recvbuf=recvbuf)
    name = CALL_KINDS[call.collective].method
    name = f"{name[:-1]}w" if call.typed else name
    given = {"buf": recvbuf, **call._asdict()}
    parameters = inspect.signature(getattr(collectives, name)).parameters
    getattr(comm, f"_{name}")(*(given[each] for each in parameters))
    if device is None:
        return
    if call.collective in REDUCING:  # MPI may have run it, and then the call has no blocks.
        bound, *_ = entry.bind_buffer(session, "recvbuf", recvbuf, True)
    else:
        bound = entry.bind(session, comm, name, 0, *call._replace(op=MPI.SUM))
    _copy_back(ffi.cast("hccl_blocks *", bound.output_address), owner_in(recvbuf), device)


def _copy_back(output: Any, host: np.ndarray[Any, Any], device: MPI.buffer) -> None:
    """Only the output's own bytes: other calls may be writing around them."""
    if int(ffi.cast("uintptr_t", output.base)) != address_of(host):
        return
    written = np.zeros(host.nbytes + 2, np.int8)
    for block in range(output.count):
        offset, length, layout = output.offset + block * output.stride, output.length, output.layout
        if output.offsets:
            offset, length = output.offsets[block], output.lengths[block]
            layout = output.layouts[block]
        view = ffi.new("hccl_view *", (ffi.from_buffer(written) + 1, offset, layout, ffi.NULL))
        lib.hccl_scatter(view, 0, b"\1" * length, length)
    starts, stops = np.flatnonzero(np.diff(written)).reshape(-1, 2).T
    runs = MPI.BYTE.Create_hindexed((stops - starts).tolist(), starts.tolist()).Commit()
    _copy([host, 1, runs], [device, 1, runs])
    runs.Free()


def _staged(specification: Any) -> tuple[Any, MPI.buffer | None]:
    """The specification with a host copy, and the device's memory if it can be written."""
    if not is_on_device(owner := owner_in(specification)):
        return specification, None
    device = MPI.buffer(owner)
    interface = getattr(owner, "__cuda_array_interface__", None)
    dtype = (
        np.dtype(interface["typestr"]) if interface else dtype_of_code(*describe_tensor(owner)[:2])
    )
    host = np.empty(len(device), np.uint8).view(dtype or np.uint8)
    _copy([device, MPI.BYTE], [host, MPI.BYTE])
    staged = host if owner is specification else [host, *specification[1:]]
    return staged, None if device.readonly else device


def _copy(source: Any, target: Any) -> None:
    with _lock:
        _loopback().Sendrecv(source, 0, 0, target, 0, 0)


@cache
def _loopback() -> MPI.Intracomm:
    comm: MPI.Intracomm = entry.call_in_mpi(job.private_duplicate, job.own_process())
    return comm
