"""Makes the blocking, nonblocking and persistent method of a collective from its parameters."""

import inspect
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from typing import Any, TypeVar

from mpi4py import MPI

from hccl_mpi.api import collectives, requests
from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.collectives import Form
from hccl_mpi.api.request_classes import replace_request_classes
from hccl_mpi.arguments.buffer_spec import BufferSpec
from hccl_mpi.arguments.calls import Invocation
from hccl_mpi.arguments.counts import as_alltoallv, with_recvcounts
from hccl_mpi.arguments.memory import ON_DEVICE_REASON
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.native import BoundCall, entry, lib
from hccl_mpi.result_codes import Fallback
from hccl_mpi.runtime.engines import NO_THREADS_REASON
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import Collective, Neighborhood

F = TypeVar("F", bound=Callable[..., Any])

_ROLES = {
    "sendbuf": lib.SEND,
    "recvbuf": lib.RECEIVE,
    "buf": lib.RECEIVE,
    "recvcounts": lib.COUNTS,
    "op": lib.OP,
    "root": lib.ROOT,
}

entry.learn_methods(
    requests.Request, ON_DEVICE_REASON, NO_THREADS_REASON, "call inside MPI_Finalize"
)


def _spelled_out(comm: BaseComm, session: Session, form: Form, call: Invocation) -> Invocation:
    if form is collectives.AlltoAllVC:
        return as_alltoallv(call, session.rank, session.size)
    if call.collective is Collective.REDUCE_SCATTER and call.recvcounts is None:
        return with_recvcounts(call, session.size, lambda gather: session.bind(gather).run())
    if isinstance(call.collective, Neighborhood):
        session.find_neighbors(comm)
    return call


def bind(comm: BaseComm, session: Session, form: Form, call: Invocation) -> BoundCall:
    """Raises Fallback if only MPI can run the call."""
    try:
        call = _spelled_out(comm, session, form, call)
        if bound := entry.bind_common(session, *call):
            return bound  # type: ignore[no-any-return]
        return session.bind(call)
    except (BadType, BadValue) as error:
        error.message = f"{form.__name__}: {error.message}"
        raise


def _mpis_own(comm: MPI.Intracomm, form: Form, name: str, call: Invocation) -> Any:
    """The call of MPI's method `name`, or of its Alltoallv for AlltoAllVC, ready to be made."""
    if form is collectives.AlltoAllVC:
        call = as_alltoallv(call, comm.Get_rank(), comm.Get_size())
        form, name = collectives.Alltoallv, name.replace("AllVC", "allv").replace("allvc", "allv")
    given = {"buf": call.recvbuf, **call._asdict()}
    arguments = [given[parameter] for parameter in _parameters(form)]
    return partial(entry.past_door, getattr(MPI.Topocomm, name), comm, *arguments)


def _run_blocking(comm: BaseComm, form: Form, call: Invocation) -> None:
    session = comm._session
    try:
        return bind(comm, session, form, call).run()
    except Fallback as caught:
        fallback = caught.with_traceback(None)
    if fallback.reason == ON_DEVICE_REASON and not session.all_are_on_devices():
        from hccl_mpi.api.device_staging import run_on_host_copies

        return run_on_host_copies(call, partial(_run_staged, comm, form))
    session.compare_signatures(call, fallback)
    comm._handed_to_mpi[fallback.reason] += 1
    _mpis_own(comm, form, form.__name__, call)()


def _run_staged(comm: BaseComm, form: Form, call: Invocation) -> BufferSpec | None:
    call = _spelled_out(comm, comm._session, form, call)
    _run_blocking(comm, collectives.Alltoallv if form is collectives.AlltoAllVC else form, call)
    return comm._session.output_of(call)


def _blocking(form: Form) -> Callable[..., None]:
    @wraps(form)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> None:
        _run_blocking(self, form, form(*args, **kwargs))

    return _named(method, form.__name__)


def _private_duplicate(comm: BaseComm) -> MPI.Intracomm:
    """It is freed with the last reference to it."""
    plain = MPI.Topocomm if isinstance(comm, MPI.Topocomm) else MPI.Intracomm
    made: MPI.Intracomm = entry.past_door(plain(comm).Dup)
    weakref.finalize(made, plain(made).free).atexit = False
    return made


def _starter(
    comm: BaseComm, form: Form, call: Invocation, is_persistent: bool = False
) -> Callable[[], MPI.Request]:
    """Persistent calls match in the order in which they were made, and start in any order."""
    reason, refusal = comm._why_nonblocking_goes_to_mpi(), None
    if not reason:
        session = comm._session.subsession() if is_persistent else comm._session
        try:
            return partial(requests.launch, session, (bind(comm, session, form, call),))
        except Fallback as fallback:
            reason, refusal = fallback.reason, fallback.with_traceback(None)
    if is_persistent and refusal and reason == ON_DEVICE_REASON:
        session.compare_signatures(call, refusal)  # A rank with host memory would not join the Dup.
    # MPI matches nonblocking calls as they start, so a persistent one gets a communicator for them.
    runner = _private_duplicate(comm) if is_persistent else comm
    start_in_mpi = _mpis_own(runner, form, f"I{form.__name__.lower()}", call)

    def hand_over_again() -> MPI.Request:
        if refusal:
            session.compare_signatures(call, refusal, blocking=False)
        elif comm._opened:
            comm._opened.check_ready()
        comm._handed_to_mpi[reason] += 1
        request: MPI.Request = start_in_mpi()
        return request

    return hand_over_again


def _nonblocking(form: Form) -> Callable[..., MPI.Request]:
    @wraps(form)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> MPI.Request:
        return _starter(self, form, form(*args, **kwargs))()

    return _named(method, f"I{form.__name__.lower()}")


def _persistent(form: Form) -> Callable[..., MPI.Prequest]:
    count = len(_parameters(form))

    @wraps(form)
    def method(self: BaseComm, /, *args: Any, info: Any = None, **kwargs: Any) -> MPI.Prequest:
        given = args[:count] if len(args) == count + 1 else args  # The last one is `info`.
        self._session  # noqa: B018  This call may block, so a deferred set-up can happen now.
        replace_request_classes("Prequest")  # Its Startall could not start this request.
        return requests.persist(_starter(self, form, form(*given, **kwargs), is_persistent=True))

    return _named(method, f"{form.__name__}_init")


def add_methods(cls: type, form: Form) -> None:
    for make in _blocking, _nonblocking, _persistent:
        method = make(form)
        setattr(cls, method.__name__, method)
    if form is not collectives.AlltoAllVC:
        _add_fast_methods(cls, form)


def _add_fast_methods(cls: type, form: Form) -> None:
    """Puts methods in C in front of the class's blocking and nonblocking ones. The lower-case
    collectives call the blocking one under a private name, which subclasses leave alone."""
    parameters = _parameters(form).values()
    required = sum(each.default is each.empty for each in parameters)
    sample = form(*[None] * required)
    defaults = {"op": "=...", "root": "=0", "recvcounts": "=None"}
    listed = ", ".join(each.name + defaults.get(each.name, "") for each in parameters)
    roles = [(sys.intern(each.name), _ROLES[each.name]) for each in parameters]
    for is_nonblocking, name in enumerate((form.__name__, f"I{form.__name__.lower()}")):
        kind = is_nonblocking, sample.typed, sample.collective
        fallbacks = vars(cls)[name], getattr(MPI.Topocomm, name)
        docstring = f"{name}($self, /, {listed})\n--\n\n{form.__doc__}"
        method = entry.make_method(cls, *kind, *fallbacks, name, docstring, roles, required)
        setattr(cls, name, method)
    setattr(cls, f"_{form.__name__}", vars(cls)[form.__name__])


def _named(method: F, name: str) -> F:
    vars(method)["__signature__"] = _with_self(vars(method)["__wrapped__"])
    method.__name__ = method.__qualname__ = name
    return method


@cache
def _with_self(form: Form) -> inspect.Signature:
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    return inspect.Signature([first, *_parameters(form).values()])


@cache
def _parameters(form: Form) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(form).parameters
