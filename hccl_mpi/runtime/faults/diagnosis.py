"""What the ranks' journals mean."""

from collections.abc import Mapping
from typing import Any

from mpi4py import MPI

from hccl_mpi.errors import CollectiveTimeout, DeadlockError, HcclError, MismatchError
from hccl_mpi.formatting import format_count, format_ranks, ranks_by_value
from hccl_mpi.native import ffi, lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults.journals import Journal, State
from hccl_mpi.runtime.faults.mismatches import (
    describe_call,
    describe_edges,
    describe_pairs,
    describe_transfer,
    types_differ,
)

RECENT_CALLS = 3
MOST_LINES = 8

Journals = Mapping[int, Journal]


class Diagnosis(NamedTuple):
    # "mismatch", "timeout", "deadlock", "revoked", "error", or "report" for one that ends nothing.
    kind: str
    message: str
    code: int
    missing_ranks: tuple[int, ...] = ()

    def error(self) -> HcclError:
        if self.kind in ("timeout", "deadlock"):
            timeout_type = DeadlockError if self.kind == "deadlock" else CollectiveTimeout
            return timeout_type(self.message, Result(self.code), self.missing_ranks)
        if self.kind == "revoked":
            return HcclError(self.message, Result(self.code), MPI.ERR_REVOKED)
        error_type = MismatchError if self.kind == "mismatch" else HcclError
        return error_type(self.message, Result(self.code))


class Trouble(NamedTuple):
    call: int  # The first that can never complete.
    diagnosis: Diagnosis


def diagnose_fault(rank: int, status: Any) -> Diagnosis:
    """`status` is an `hccl_status`."""
    if status.fault == lib.HCCL_TRANSFER_MISMATCH:
        return Diagnosis("mismatch", describe_transfer(rank, status.mismatch), Result.PARA)
    cause, code = {
        lib.HCCL_OUT_OF_MEMORY: ("ran out of memory for scratch", Result.MEMORY),
        lib.HCCL_MPI_ERROR: (
            f"got an MPI error: {MPI.Get_error_string(status.mpi_error)}",
            Result.NETWORK,
        ),
        lib.HCCL_PEER_UNREADABLE: ("could not read a neighbour's buffer", Result.REMOTE),
        lib.HCCL_EVENT_FAILED: ("waited for an event whose call failed", Result.REMOTE),
        lib.HCCL_OP_FAILED: ("got an error from the user-defined op", Result.INTERNAL),
        lib.HCCL_DEVICE_ERROR: _describe_device_failure(ffi.string(status.device_failure).decode()),
        lib.HCCL_ORDERS_DIFFER: (
            "met a view with gaps and an array in Fortran order, whose elements move in different "
            "orders; expected np.ascontiguousarray() of that array",
            Result.PARA,
        ),
        lib.HCCL_NO_CONTEXT: ("has too many live communicators: free some", Result.UNAVAIL),
    }[status.fault]
    return Diagnosis("error", f"rank {rank} {cause}", code)


def _describe_device_failure(text: str) -> tuple[str, Result]:
    lacks_memory = "OUT_OF_MEMORY" in text or text.startswith("the host")
    return f"failed on a GPU buffer: {text}", Result.MEMORY if lacks_memory else Result.INTERNAL


def find_trouble(journals: Journals, rank: int, call: int, compares: bool) -> Trouble | None:
    """`call` is the one that was asked about."""
    if compares:
        differences = (journals[rank].first_difference(each) for each in journals.values())
        first = min(filter(None, differences), default=None)
        if (first is None or call < first) and (edges := describe_edges(journals, rank)):
            return _mismatch(journals, call, edges)
        if (first is None or call < first) and (pairs := describe_pairs(journals, rank, call)):
            return _mismatch(journals, call, pairs)
        if (first is None or call < first) and types_differ(journals, call):
            first = call
        if first:
            return _mismatch(journals, first, describe_call(journals, first, first == call))
    absent = {other: each for other, each in journals.items() if each.submitted < call}
    if any(each.state is State.LEFT for each in absent.values()):
        return _mismatch(journals, call, describe_call(journals, call, True))
    if failed := [other for other, each in journals.items() if each.state is State.FAILED]:
        return Trouble(
            call, Diagnosis("error", f"{format_ranks(failed)} had an error", Result.REMOTE)
        )
    if suspended := [other for other, each in absent.items() if each.state is State.SUSPENDED]:
        message = f"{format_ranks(suspended)} suspended the communicator before call {call}"
        return Trouble(call, Diagnosis("error", message, Result.SUSPENDING))
    return None


def _mismatch(journals: Journals, call: int, differences: list[str]) -> Trouble:
    made = {each.signature(call).collective for each in journals.values() if call in each.calls}
    name = f" ({made.pop().method})" if len(made) == 1 else ""
    if ahead := [rank for rank, each in journals.items() if call < each.calls.start]:
        differences = [*differences, f"{format_ranks(ahead)} had run too far ahead to tell"]
    message = f"ranks disagree in call {call}{name}: {'; '.join(differences)}"
    return Trouble(call, Diagnosis("mismatch", message, Result.PARA))


def report_outrun(journal: Journal, call: int, peer: int) -> Diagnosis:
    """For a rank that still waits for a peer which has long finished the call."""
    message = (
        f"ranks disagree in call {call} ({journal.signature(call).name}): counts or an earlier "
        f"call differ; rank {peer} had run too far ahead to tell"
    )
    return Diagnosis("mismatch", message, Result.PARA)


def yet_to_come(journals: Journals, size: int, call: int) -> list[int]:
    """The ranks that may still have something to say about the call."""
    known = {rank for rank, each in journals.items() if each.started >= call or each.state}
    return [rank for rank in range(size) if rank not in known]


def report_absence(
    journals: Journals, unaware: set[int], size: int, rank: int, call: int, seconds: float
) -> Diagnosis:
    """Ranks that wait in some other call are only stuck, unless no one else is to blame."""
    unaware = unaware - set(journals)
    late = sorted({other for other, each in journals.items() if each.submitted < call} | unaware)
    silent = [other for other in range(size) if other not in journals and other not in unaware]
    idle = [other for other in late if other in unaware or not journals[other].in_any_call]
    absent = idle if idle or silent else late
    faults = (absent, "did not come"), (silent, "did not answer")
    blame = " and ".join(f"{format_ranks(ranks)} {fault}" for ranks, fault in faults if ranks)
    lines = [
        f"rank {rank} has waited {seconds:.1f} s in call {call}, {journals[rank].signature(call)}: "
        + (blame or "all ranks came, but no data moves")
    ]
    missing = {*absent, *silent}
    places = {other: _whereabouts(each) for other, each in journals.items()}
    places |= dict.fromkeys(sorted(unaware), "has not made the communicator or request yet")
    places |= dict.fromkeys(
        silent, "no answer (stopped, cut off, or busy without a watchdog thread)"
    )
    groups = sorted(ranks_by_value(places).items(), key=lambda group: group[1][0] not in missing)
    lines += [f"  {format_ranks(ranks)}: {place}" for place, ranks in groups[:MOST_LINES]]
    if len(groups) > MOST_LINES:
        lines.append(f"  and {len(groups) - MOST_LINES} more groups of ranks")
    return Diagnosis("timeout", "\n".join(lines), Result.TIMEOUT, tuple(sorted(missing)))


def _whereabouts(journal: Journal) -> str:
    if journal.started > journal.finished:
        place = f"waiting in call {journal.started}"
    else:
        elsewhere = "in a call of another communicator, or in a batch"
        place = elsewhere if journal.in_any_call else "none under way"
    calls = ", ".join(f"{n}: {journal.signature(n)}" for n in journal.calls[-RECENT_CALLS:])
    submitted = f"{format_count(journal.submitted, 'call')} submitted"
    return f"{submitted}, {place}" + (f"; the last: {calls}" if calls else "")
