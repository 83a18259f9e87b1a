"""Connects the extension to mpi4py's MPI. Importing it starts nothing."""

from functools import cache

from mpi4py import MPI

from hccl_mpi.arguments.predefined import register_datatypes
from hccl_mpi.errors import HcclError
from hccl_mpi.native import ffi, lib
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime import job


@cache
def load_mpi() -> None:
    facts = {
        "handle_bytes": MPI._sizeof(MPI.Comm),
        "any_source": MPI.ANY_SOURCE,
        "any_tag": MPI.ANY_TAG,
        "proc_null": MPI.PROC_NULL,
        "failure_code": MPI.ERR_OTHER,
        "byte": MPI.BYTE.handle,
        "bitwise_xor": MPI.BXOR.handle,
        "comm_self": job.own_process().handle,
    }
    if missing := lib.hccl_load_mpi(MPI.__file__.encode(), ffi.new("hccl_mpi_facts *", facts)):
        message = f"this MPI lacks {ffi.string(missing).decode()}, expected MPI 3.1 or later"
        raise HcclError(message, Result.NOT_SUPPORT)
    register_datatypes()
