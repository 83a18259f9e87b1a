"""Connects the extension to mpi4py's MPI. Importing it starts nothing."""

import ctypes
from collections.abc import Callable
from functools import cache

from mpi4py import MPI

from hccl_mpi.arguments.predefined import mpi_locks_in_ops, register_datatypes
from hccl_mpi.errors import HcclError
from hccl_mpi.native import ffi, lib
from hccl_mpi.native.elements import (
    ELEMENT_NAMES,
    OPS_THAT_DO_NOT_REDUCE,
    PREDEFINED_OPS,
    STRUCTURED,
)
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime import gpus, interposition, job
from hccl_mpi.runtime.callbacks_from_c import ERRORS, register_callbacks
from hccl_mpi.schedule.collectives import CALL_KINDS


@cache
def load_mpi() -> None:
    facts = {
        "handle_bytes": MPI._sizeof(MPI.Comm),
        "any_source": MPI.ANY_SOURCE,
        "any_tag": MPI.ANY_TAG,
        "proc_null": MPI.PROC_NULL,
        "failure_code": MPI.ERR_OTHER,
        "status_source_offset": _offset_in_status(MPI.Status.Set_source),
        "status_tag_offset": _offset_in_status(MPI.Status.Set_tag),
        "null_comm": MPI.COMM_NULL.handle,
        "null_group": MPI.GROUP_NULL.handle,
        "byte": MPI.BYTE.handle,
        "packed": MPI.PACKED.handle,
        "bitwise_xor": MPI.BXOR.handle,
        "comm_self": job.own_process().handle,
    }
    if missing := lib.hccl_load_mpi(MPI.__file__.encode(), ffi.new("hccl_mpi_facts *", facts)):
        message = f"this MPI lacks {ffi.string(missing).decode()}, expected MPI 3.1 or later"
        raise HcclError(message, Result.NOT_SUPPORT)
    register_datatypes()
    _write_constants()
    register_callbacks()
    take_mpi_calls(collectives_too=False)
    if lib.hccl_host_has_devices():
        _take_device_buffers()


def _take_device_buffers() -> None:
    lib.hccl_take_device_buffers(is_aware := gpus.mpi_is_cuda_aware())
    # Its collectives may keep a compiled program's data on the GPUs, which staging would not.
    if is_aware and interposition.address and not interposition.is_demanded:
        interposition.address = 0
        interposition.why_not = "this MPI is CUDA-aware. To run them here, set HCCL_MPI_INTERPOSE=1"


@cache
def take_mpi_calls(collectives_too: bool) -> None:
    """mpi4py's calls come to us even where compiled code's do not."""
    interposer, bounds = interposition.library(), (ctypes.c_size_t * 2)()
    interposer.hccl_take_calls_of(MPI.__file__.encode(), bounds)
    address = ctypes.addressof(ctypes.c_void_p.in_dll(interposer, "hccl_interposer"))
    lib.hccl_take_mpi_calls(address, collectives_too, list(bounds))


def _offset_in_status(set_field: Callable[[MPI.Status, int], None]) -> int:
    marked, mark = MPI.Status(), b"\x5a" * 4
    set_field(marked, int.from_bytes(mark))
    return bytes(marked.tomemory()).index(mark)


def _write_constants() -> None:
    constants = {
        "in_place": int(MPI.IN_PLACE) % 2**64,
        "null_request": MPI.REQUEST_NULL.handle,
        "null_datatype": MPI.DATATYPE_NULL.handle,
        "null_op": MPI.OP_NULL.handle,
        "errors_return": MPI.ERRORS_RETURN.handle,
        "errors_are_fatal": MPI.ERRORS_ARE_FATAL.handle,
        "kernel_ops": [getattr(MPI, name).handle for name in PREDEFINED_OPS],
        "ops_that_do_not_reduce": [getattr(MPI, name).handle for name in OPS_THAT_DO_NOT_REDUCE],
        "undefined": MPI.UNDEFINED,
        "cartesian": MPI.CART,
        "graph": MPI.GRAPH,
        "distributed_graph": MPI.DIST_GRAPH,
        "error_classes": [error_class for _, (_, _, error_class) in sorted(ERRORS.items())],
        "error_in_status": MPI.ERR_IN_STATUS,
        "error_pending": MPI.ERR_PENDING,
        "status_bytes": MPI._sizeof(MPI.Status),
        "status_error_offset": _offset_in_status(MPI.Status.Set_error),
        "empty_status": bytes(MPI.Status().tomemory()),
        "threads_may_call_mpi": job.threads_may_call_mpi(),
        "tests_use_right_handler": MPI.get_vendor()[0] == "Open MPI",
        "locks_in_ops": mpi_locks_in_ops(),
        "has_faulty_persistent_calls": MPI.get_vendor()[0] == "Intel MPI",
        "structured_element": STRUCTURED.code,
        "element_names": [name.encode() for name in ELEMENT_NAMES],
        "op_names": [name.encode() for name in (*PREDEFINED_OPS, *OPS_THAT_DO_NOT_REDUCE)],
        "collective_names": [kind.method.encode() for _, kind in sorted(CALL_KINDS.items())],
    }
    lib.hccl_constants = constants
