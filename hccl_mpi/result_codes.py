"""HCCL's result codes, and the exceptions of the code that runs without MPI.

`errors.py` holds the public classes. They derive from `MPI.Exception`, so importing them starts
MPI; a communicator turns each InputError into one of them.
"""

from enum import IntEnum, StrEnum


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


class Reason(StrEnum):
    """Why the dispatcher gives calls to MPI. The names are those of `hccl_reason`."""

    UNKNOWN_COMM = "compiled code's call on a communicator that is not served"
    NO_THREADS = "no MPI_THREAD_MULTIPLE"
    NO_KERNEL = "predefined datatype with no kernel"
    OTHER_PAIR = "MINLOC or MAXLOC of another datatype than MPI's six pairs"
    OP_IS_SPLIT = "user-defined op on a long vector, which this MPI splits"
    OP_LACKS_SCRATCH = "user-defined op on a vector too long for buffer_size"
    ON_FOREIGN_DEVICE = "device buffer that is not CUDA's"
    INSIDE_FINALIZE = "call inside MPI_Finalize"
    FORTRAN_REQUEST = "Alltoallw with a request, from Open MPI's Fortran"


class Fallback(Exception):
    """Only MPI can run this call."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason
