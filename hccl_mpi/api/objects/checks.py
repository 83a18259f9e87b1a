"""What the lower-case calls must check by themselves."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm, counterparts
from hccl_mpi.arguments.object_buffers import ObjectBuffers
from hccl_mpi.arguments.serialization import HEADER_BYTES, OP
from hccl_mpi.errors import HcclError
from hccl_mpi.formatting import contrast
from hccl_mpi.native import entry
from hccl_mpi.native.elements import OP_NAMES
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis

F = TypeVar("F", bound=Callable[..., Any])


def exclusive(call: F, *, is_reduction: bool = False) -> F:
    """See csrc/frontend/python/object_calls.h."""

    def run_with_own_buffers(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        # Not a copy: a program's own class may free the handle in its finalizer.
        comm = counterparts[MPI.Topocomm]._over(self)
        comm._opened = session = self._session
        comm._object_buffers = ObjectBuffers(session.rank, session.size)
        return call(comm, *args, **kwargs)

    def refuse() -> None:
        raise HcclError(
            f"{call.__name__} was called during another lower-case collective of the same "
            "communicator, say by a signal handler or another thread; give that "
            "a communicator of its own"
        )

    method = entry.make_exclusive(call, run_with_own_buffers, refuse, is_reduction)
    return cast(F, update_wrapper(method, call))


def as_root(root: Any) -> Any:
    """An int, if the upper-case calls take it for one. They refuse the rest."""
    return int(root) if hasattr(root, "__int__") or hasattr(root, "__index__") else root


def compare_ops(comm: BaseComm, headers: bytearray, name: str) -> None:
    """The operands of a reduction of objects travel by calls that have no op."""
    codes = headers[OP::HEADER_BYTES]
    if codes.count(codes[0]) == len(codes) or not comm._session.options.checks_signatures:
        return
    (difference,) = contrast("op", {rank: OP_NAMES[code] for rank, code in enumerate(codes)})
    message = f"ranks disagree in {name}: {difference}"
    watchdog.report_failure(comm._session, Diagnosis("mismatch", message, Result.PARA))
    recovery.raise_failure(comm._session, began=True)
