"""What csrc/compiled asks of Python. Each service gets a session and two numbers, and returns an
error as its text."""

import sys
from collections.abc import Callable
from functools import cache, wraps

from mpi4py import MPI

from hccl_mpi.arguments.predefined import mpi_locks_in_ops
from hccl_mpi.errors import HcclError
from hccl_mpi.native import ffi, lib
from hccl_mpi.native.elements import OPS_THAT_DO_NOT_REDUCE, PREDEFINED_OPS
from hccl_mpi.observe.logs import log_entry
from hccl_mpi.result_codes import Fallback, Reason
from hccl_mpi.runtime import interposition
from hccl_mpi.runtime.planning_session import PlanningSession
from hccl_mpi.schedule.collectives import Collective

Service = Callable[[PlanningSession, int, int], object]


@cache
def open_door() -> None:
    facts = {
        "in_place": int(MPI.IN_PLACE) % 2**64,
        "null_request": MPI.REQUEST_NULL.handle,
        "null_datatype": MPI.DATATYPE_NULL.handle,
        "null_op": MPI.OP_NULL.handle,
        "kernel_ops": [getattr(MPI, name).handle for name in PREDEFINED_OPS],
        "refused_ops": [getattr(MPI, name).handle for name in OPS_THAT_DO_NOT_REDUCE],
        "locks_in_ops": mpi_locks_in_ops(),
    }
    services = id(sys.modules[__name__])
    lib.hccl_open_door(interposition.address, services, ffi.new("hccl_door_facts *", facts))


def _service(function: Service) -> Service:
    @wraps(function)
    def service(session: PlanningSession, first: int, second: int) -> object:
        try:
            return function(session, first, second)
        except HcclError as error:
            return f"{type(error).__name__}: {error}"

    return service


def _comm(handle: int) -> MPI.Intracomm:
    """Of the class that its topology calls for."""
    comm = MPI.Comm.fromhandle(handle % 2**64)
    return comm if isinstance(comm, MPI.Intracomm) else MPI.Intracomm()


# ---- Calls ----


@_service
def plan(session: PlanningSession, address: int, in_place: int) -> bytes | int:
    """For the `hccl_arguments` at that address. A number is the reason why MPI runs such calls."""
    arguments = ffi.cast("hccl_arguments *", address)
    if arguments.handed_over:
        return session.plans.find(Collective.BARRIER, 0, 0, False)
    if session.options.logs_entries:
        log_entry(session.rank, arguments)
    if not session.options.engine.replays:
        session.plans.clear()
    collective, root = Collective(arguments.signature.collective), arguments.signature.root
    kind = collective, arguments.longest_block, root, bool(in_place)
    try:
        return session.plans.find(*kind, None, lib.hccl_kind_of_op(arguments))
    except Fallback as fallback:
        return int(getattr(lib, f"HCCL_{Reason(fallback.reason).name}"))


@_service
def neighborhood(session: PlanningSession, handle: int, _: int) -> int:
    return session.find_neighbors(_comm(handle)).address


@_service
def subsession(session: PlanningSession, *_: int) -> PlanningSession:
    return session.subsession()


# ---- Stalls and errors ----


@_service
def attend(session: PlanningSession, *_: int) -> None:
    session.attend()


@_service
def explain_failure(session: PlanningSession, began: int, _: int) -> None:
    session.raise_failure(() if began else None)


@_service
def is_given_up(session: PlanningSession, *_: int) -> bool:
    """Compiled code cannot resume, so once this rank has had the error, MPI takes over."""
    return session.error_was_raised or not session.diagnosis


# ---- New communicators. Each child puts itself in the door's table. ----


@_service
def duplicate(session: PlanningSession, handle: int, _: int) -> None:
    session.duplicate(None).serve(handle)


@_service
def subset(session: PlanningSession, handle: int, _: int) -> None:
    session.subset(_comm(handle))


@_service
def subset_by_tag(session: PlanningSession, handle: int, tag: int) -> None:
    if comm := _comm(handle):
        session.subset_by_tag(comm, tag)
