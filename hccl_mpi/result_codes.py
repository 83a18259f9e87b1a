"""HCCL's result codes, and the exceptions of the code that runs without MPI.

`errors.py` holds the public classes. They derive from `MPI.Exception`, so importing them starts
MPI; a communicator turns each InputError into one of them.
"""

from enum import IntEnum


class Result(IntEnum):
    """HCCL's result codes."""

    PARA = 1
    PTR = 2
    MEMORY = 3
    INTERNAL = 4
    NOT_SUPPORT = 5
    NOT_FOUND = 6
    UNAVAIL = 7
    TIMEOUT = 9
    OPEN_FILE_FAILURE = 10
    NETWORK = 19
    REMOTE = 21
    SUSPENDING = 22


class InputError(ValueError):
    """A bad setting, file or request. The message names the cause."""

    def __init__(self, message: str, code: Result = Result.PARA) -> None:
        super().__init__(message)
        self.code = code


class Fallback(Exception):
    """Only MPI can run this call. `reason` is its key in `stats().handed_to_mpi`."""

    def __init__(self, reason: str, op: int) -> None:
        self.reason, self.op = reason, op
