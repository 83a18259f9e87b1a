"""The callbacks that csrc/call/python_callbacks.h lists, and the exceptions of calls in C."""

import sys

from mpi4py import MPI

from hccl_mpi.errors import (
    BadBuffer,
    BadOp,
    BadType,
    BadTypeCode,
    BadValue,
    HcclError,
    MismatchError,
    as_bad_value,
)
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.observe.logs import log_entry
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import recovery, watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.notes import take_notes
from hccl_mpi.runtime.session import Session

# By `hccl_error_kind`: Python's class, HCCL's code and MPI's class.
ERRORS: dict[int, tuple[type[HcclError], Result, int]] = {
    lib.HCCL_BAD_VALUE: (BadValue, Result.PARA, MPI.ERR_ARG),
    lib.HCCL_BAD_COUNT: (BadValue, Result.PARA, MPI.ERR_COUNT),
    lib.HCCL_BAD_ROOT: (BadValue, Result.PARA, MPI.ERR_ROOT),
    lib.HCCL_BAD_RANK: (BadValue, Result.PARA, MPI.ERR_RANK),
    lib.HCCL_BAD_DATATYPE: (BadValue, Result.PARA, MPI.ERR_TYPE),
    lib.HCCL_BAD_TOPOLOGY: (BadValue, Result.PARA, MPI.ERR_TOPOLOGY),
    lib.HCCL_BAD_REQUEST: (BadValue, Result.PARA, MPI.ERR_REQUEST),
    lib.HCCL_BAD_BUFFER: (BadBuffer, Result.PTR, MPI.ERR_BUFFER),
    lib.HCCL_BAD_OP: (BadOp, Result.NOT_SUPPORT, MPI.ERR_OP),
    lib.HCCL_BAD_TYPE: (BadType, Result.PARA, MPI.ERR_TYPE),
    lib.HCCL_BAD_TYPE_CODE: (BadTypeCode, Result.PARA, MPI.ERR_ARG),
    lib.HCCL_NOT_ON_HOST: (BadValue, Result.NOT_SUPPORT, MPI.ERR_ARG),
    lib.HCCL_OWN_MISMATCH: (MismatchError, Result.PARA, MPI.ERR_OTHER),
    lib.HCCL_NO_MEMORY: (HcclError, Result.MEMORY, MPI.ERR_NO_MEM),
    lib.HCCL_CALL_FAILED: (HcclError, Result.INTERNAL, MPI.ERR_OTHER),
}


def register_callbacks() -> None:
    callbacks = _plan, _log_call, _name_comm, _attend, _interrupt, _explain, _take_notes, _watch
    entry.learn_callbacks(callbacks, _make_error, _describe_error)


def _plan(session: Session, question: bytes) -> bytes:
    with as_bad_value():
        return session.planner.answer(question)


def _log_call(session: Session, signature: bytes) -> None:
    log_entry(session.rank, ffi.from_buffer("hccl_signature *", signature))


def _name_comm(session: Session, handle: bytes) -> None:
    from hccl_mpi.observe import tracing

    name = MPI.Comm.fromhandle(int.from_bytes(handle, sys.byteorder)).Get_name() if handle else ""
    tracing.name_tracks(session.key, session.rank, session.size, name)


def _attend(session: Session | None, _: bytes) -> None:
    if session:
        recovery.report_pending_abort(session)
    watchdog.attend()
    if watchdog.job_watch and watchdog.job_watch.tests:
        watchdog.job_watch.tests.check_wait(session)


def _interrupt(session: Session, _: bytes) -> None:
    message = f"rank {session.rank} was interrupted by an exception while it waited in a call"
    watchdog.report_failure(session, Diagnosis("error", message, Result.REMOTE))


def _explain(session: Session, failure: bytes) -> None:
    if failure[0] == lib.HCCL_WAIT_INTERRUPTED and watchdog.job_watch:
        raise watchdog.job_watch.interruption.error()
    if failure[0] == lib.HCCL_FAILED_BEFORE_RESUME:
        raise HcclError("the call was ended by an error before resume()", Result.SUSPENDING)
    recovery.raise_failure(session, began=failure[0] != lib.HCCL_NOT_BEGUN)


def _take_notes(_: None, wishes: bytes) -> bytes:
    import json

    with_stats = bool(int.from_bytes(wishes, sys.byteorder) & lib.HCCL_WANTS_PROFILE)
    return json.dumps(take_notes(with_stats)).encode()


def _watch(_: None, absence: bytes) -> None:
    if (nanoseconds := int.from_bytes(absence, sys.byteorder)) and watchdog.job_watch:
        watchdog.job_watch.report_absence(nanoseconds / 1e9)
    elif lib.hccl_constants.threads_may_call_mpi:
        watchdog.attend()
    else:
        watchdog.attend_without_mpi()


def _make_error(name: str | None, error: BaseException | None, kind: int, text: bytes) -> object:
    if error is None:
        error_type, code, error_class = ERRORS[kind]
        error = error_type(text.decode(errors="replace"), code, error_class)
    if name and isinstance(error, BadType | BadValue):
        error.message = f"{name}: {error.message}"
    return error


def _describe_error(error: BaseException) -> tuple[bytes, bool]:
    """For compiled code. It also says whether the error is one of ours."""
    if watchdog.job_watch and watchdog.job_watch.tests:
        watchdog.job_watch.tests.note_error_in_compiled_code(error)
    return f"{type(error).__name__}: {error}".encode(errors="replace"), isinstance(error, HcclError)
