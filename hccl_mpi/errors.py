"""The exceptions. `except MPI.Exception` catches every one of them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mpi4py import MPI

from hccl_mpi.result_codes import InputError, Result


class HcclError(MPI.Exception):
    """The base of all errors. `code` is HCCL's result code."""

    def __init__(
        self, message: str, code: Result = Result.PARA, error_class: int = MPI.ERR_OTHER
    ) -> None:
        super().__init__(error_class)
        self.message = message
        self.code = code

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.message!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), {**vars(self), "args": self.args}

    def Get_error_string(self) -> str:
        return self.message


class MismatchError(HcclError):
    """Ranks disagreed about a call."""


class CollectiveTimeout(HcclError):
    """Ranks did not come. `missing_ranks` leaves out those that are only stuck behind them."""

    def __init__(
        self, message: str, code: Result = Result.TIMEOUT, missing_ranks: Iterable[int] = ()
    ) -> None:
        super().__init__(message, code)
        self.missing_ranks = list(missing_ranks)


class DeadlockError(CollectiveTimeout):
    """Ranks wait for each other, in collectives or in messages, or for one that has finished."""


class BadValue(HcclError, ValueError):
    def __init__(
        self, message: str, code: Result = Result.PARA, error_class: int = MPI.ERR_ARG
    ) -> None:
        super().__init__(message, code, error_class)


class BadType(HcclError, TypeError):
    def __init__(
        self, message: str, code: Result = Result.PARA, error_class: int = MPI.ERR_TYPE
    ) -> None:
        super().__init__(message, code, error_class)


class BadBuffer(BadValue, BufferError):
    """mpi4py raises ValueError or BufferError here, depending on who owns the memory."""


class BadOp(BadValue, TypeError):
    pass


class BadTypeCode(BadValue, KeyError):
    """mpi4py raises KeyError here."""


@contextmanager
def as_bad_value() -> Iterator[None]:
    """Around the code that runs without MPI, and so raises InputError."""
    try:
        yield
    except InputError as problem:
        raise BadValue(str(problem), problem.code) from None
