"""What the lower-case calls must check by themselves."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.arguments.serialization import HEADER_BYTES
from hccl_mpi.errors import HcclError
from hccl_mpi.formatting import contrast
from hccl_mpi.native.elements import OP_NAMES, PREDEFINED_OPS, USER_OP
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis

F = TypeVar("F", bound=Callable[..., Any])

# SUM is 0, which a header has from the start.
_CODES = {getattr(MPI, name).handle: code for code, name in enumerate(PREDEFINED_OPS)}
_OP_BYTES = slice(HEADER_BYTES - 1, None, HEADER_BYTES)


def exclusive(call: F) -> F:
    """A call has several steps and reuses its buffers, so no other may start inside it."""

    @wraps(call)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        buffers = self._object_buffers or self._make_object_buffers()
        if buffers.in_use:
            raise HcclError(
                f"{call.__name__} was called during another lower-case collective of the same "
                "communicator, say by a signal handler; give that a communicator of its own"
            )
        try:
            buffers.in_use = True
            return call(self, *args, **kwargs)
        finally:
            buffers.in_use = False

    return cast(F, method)


def with_op(header: bytes | bytearray, op: Any) -> bytearray:
    marked = bytearray(header)
    marked[-1] = _CODES.get(op.handle, USER_OP) if isinstance(op, MPI.Op) else USER_OP
    return marked


def compare_ops(comm: BaseComm, headers: bytearray, name: str) -> None:
    """The operands of a reduction of objects travel by calls that have no op."""
    codes = headers[_OP_BYTES]
    if codes.count(codes[0]) == len(codes) or not comm._session.options.checks_signatures:
        return
    (difference,) = contrast("op", {rank: OP_NAMES[code] for rank, code in enumerate(codes)})
    message = f"ranks disagree in {name}: {difference}"
    watchdog.report_failure(comm._session, Diagnosis("mismatch", message, Result.PARA))
    recovery.raise_failure(comm._session, began=True)
