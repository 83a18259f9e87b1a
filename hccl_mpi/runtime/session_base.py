"""One rank's end of a communicator, as C knows it."""

from array import array
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from mpi4py import MPI

from hccl_mpi.errors import HcclError
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.config import Options
from hccl_mpi.runtime.setup import Setup

if TYPE_CHECKING:

    class NativeSession:
        """See csrc/python/session.c."""

        setup: Setup
        fast_plans: dict[int, bytes | str]
        suspended: bool
        key: int
        address: int

        def __init__(self, setup: Setup, key: int) -> None: ...
        def derive(self, setup: Setup | None, serial: int = ..., /) -> Self: ...
        def set_neighborhood(self, address: int, /) -> None: ...

else:
    NativeSession = entry.NativeSession


class SessionBase(NativeSession):
    """C makes a session with no `__init__`, so each part is made when it is first needed."""

    @property
    def rank(self) -> int:
        return self.setup.rank

    @property
    def size(self) -> int:
        return self.setup.size

    @property
    def options(self) -> Options:
        return self.setup.options

    @cached_property
    def comm(self) -> Any:
        return ffi.cast("hccl_comm *", self.address)

    def exchange_contexts(self, comm: MPI.Intracomm) -> list[int]:
        """Collective. Without it a rank's first message through MPI waits for its receiver."""
        table = array("i", [0]) * self.size
        comm.Allgather(array("i", [lib.hccl_comm_context(self.comm)]), table)
        if not all(table):
            raise HcclError("too many live communicators: free some of them", Result.UNAVAIL)
        contexts: list[int] = table.tolist()
        if not lib.hccl_set_contexts(self.comm, contexts):
            raise MemoryError
        return contexts
