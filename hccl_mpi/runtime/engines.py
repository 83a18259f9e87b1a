"""Chooses who runs a call: the calling thread (host), the native thread (AICPU), or MPI."""

from typing import NamedTuple

from hccl_mpi.native import lib
from hccl_mpi.result_codes import Reason
from hccl_mpi.runtime.config import EngineSetting

NO_THREADS_REASON = Reason.NO_THREADS.value
_CODES = {"host": lib.HCCL_HOST, "aicpu": lib.HCCL_AICPU, "mpi": lib.HCCL_MPI_ITSELF}


class Engine(NamedTuple):
    name: str
    reason: str

    @property
    def code(self) -> int:
        return int(_CODES[self.name])


def choose_engine(setting: EngineSetting, size: int, has_threads: bool, blocking: bool) -> Engine:
    """`has_threads` if all ranks have MPI_THREAD_MULTIPLE: they must all choose alike."""
    if not has_threads:
        if blocking:
            return Engine("host", "a rank lacks MPI_THREAD_MULTIPLE or a thread")
        return Engine("mpi", NO_THREADS_REASON)
    if setting.engine != "auto":
        return Engine(setting.engine, f"engine is {setting.word}")
    if size == 1:
        return Engine("host", "one rank only copies")
    if blocking:
        return Engine("host", "the caller waits anyway")
    return Engine("aicpu", "the call goes on while the caller works")
