"""Chooses who runs a call: the calling thread (host), the native thread (AICPU), or MPI."""

from typing import NamedTuple

from hccl_mpi.native import lib
from hccl_mpi.result_codes import Reason
from hccl_mpi.runtime.config import EngineSetting

_CODES = {"host": lib.HCCL_HOST, "aicpu": lib.HCCL_AICPU, "mpi": lib.HCCL_MPI_ITSELF}


class Engine(NamedTuple):
    name: str
    reason: str

    @property
    def code(self) -> int:
        return int(_CODES[self.name])


def choose_engine(
    setting: EngineSetting, has_threads: bool, is_alone: bool, blocking: bool
) -> Engine:
    """`has_threads` if all ranks have MPI_THREAD_MULTIPLE: they must all choose alike."""
    if not has_threads:
        if blocking:
            return Engine("host", "a rank lacks MPI_THREAD_MULTIPLE or a thread")
        return Engine("mpi", Reason.NO_THREADS.value)
    if setting.engine != "auto":
        return Engine(setting.engine, f"engine is {setting.word}")
    if is_alone:
        return Engine("host", "one rank only copies")
    if blocking:
        return Engine("host", "the caller waits anyway")
    return Engine("aicpu", "the call goes on while the caller works")
