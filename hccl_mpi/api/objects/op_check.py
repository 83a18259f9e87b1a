"""Compares the ops of a reduction of objects, whose operands travel by calls that have none."""

from typing import Any

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.arguments.serialization import HEADER_BYTES
from hccl_mpi.formatting import contrast
from hccl_mpi.native.elements import OP_NAMES, PREDEFINED_OPS, USER_OP
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis

# SUM is 0, which a header has from the start.
_CODES = {getattr(MPI, name).handle: code for code, name in enumerate(PREDEFINED_OPS)}
_OP_BYTES = slice(HEADER_BYTES - 1, None, HEADER_BYTES)


def with_op(header: bytes | bytearray, op: Any) -> bytearray:
    marked = bytearray(header)
    marked[-1] = _CODES.get(op.handle, USER_OP) if isinstance(op, MPI.Op) else USER_OP
    return marked


def compare_ops(comm: BaseComm, headers: bytearray, name: str) -> None:
    codes = headers[_OP_BYTES]
    if codes.count(codes[0]) == len(codes) or not comm._session.options.checks_signatures:
        return
    (difference,) = contrast("op", {rank: OP_NAMES[code] for rank, code in enumerate(codes)})
    message = f"ranks disagree in {name}: {difference}"
    watchdog.report_failure(comm._session, Diagnosis("mismatch", message, Result.PARA))
    recovery.raise_failure(comm._session, began=True)
