"""Makes the blocking, nonblocking and persistent method of a collective from its parameters."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from mpi4py import MPI

from hccl_mpi import collectives, requests
from hccl_mpi.arguments.calls import Invocation
from hccl_mpi.arguments.counts import as_alltoallv, with_recvcounts
from hccl_mpi.arguments.memory import ON_DEVICE_REASON, HandOver
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.extension import BoundCall, native
from hccl_mpi.runtime.engines import NO_THREADS_REASON
from hccl_mpi.schedule.collectives import Collective, Neighborhood

if TYPE_CHECKING:
    from hccl_mpi.comm import Comm

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

# As in csrc/python/arguments.h.
_ROLES = {"sendbuf": 0, "recvbuf": 1, "buf": 1, "recvcounts": 2, "op": 3, "root": 4}

native.learn_methods(requests.Request, ON_DEVICE_REASON, NO_THREADS_REASON)


def bind(comm: "Comm", form: Callable[..., Invocation], call: Invocation) -> BoundCall:
    """Raises HandOver if only MPI can run the call."""
    session = comm._session
    try:
        if form is collectives.AlltoAllVC:
            call = as_alltoallv(call, session.rank, session.size)
        elif call.collective is Collective.REDUCE_SCATTER and call.recvcounts is None:
            call = with_recvcounts(call, session.size, lambda gather: session.bind(gather).run())
        elif isinstance(call.collective, Neighborhood):
            session.find_neighbors(comm)
        if bound := native.bind_common(session, *call):
            return bound  # type: ignore[no-any-return]
        return session.bind(call)
    except (BadType, BadValue) as error:
        error.message = f"{form.__name__}: {error.message}"
        raise


def _mpis_own(comm: "Comm", form: Callable[..., Invocation], name: str, call: Invocation) -> Any:
    """The call of MPI's method `name`, or of its Alltoallv for AlltoAllVC, ready to be made."""
    if form is collectives.AlltoAllVC:
        call = as_alltoallv(call, comm.Get_rank(), comm.Get_size())
        form, name = collectives.Alltoallv, name.replace("AllVC", "allv").replace("allvc", "allv")
    given = {"buf": call.recvbuf, **call._asdict()}
    arguments = [given[parameter] for parameter in _parameters(form)]
    return partial(getattr(MPI.Topocomm, name), comm, *arguments)


def blocking(form: Callable[P, Invocation]) -> Callable[Concatenate["Comm", P], None]:
    @wraps(form)
    def method(self: "Comm", /, *args: P.args, **kwargs: P.kwargs) -> None:
        call = form(*args, **kwargs)
        try:
            return bind(self, form, call).run()
        except HandOver as hand_over:
            self._session.compare_signatures(call, hand_over)
            self._handed_to_mpi[hand_over.reason] += 1
        _mpis_own(self, form, form.__name__, call)()

    return _named(method, form.__name__)


def _starter(
    comm: "Comm", form: Callable[..., Invocation], call: Invocation
) -> Callable[[], MPI.Request]:
    reason, refusal = comm._why_nonblocking_goes_to_mpi(), None
    if not reason:
        try:
            return partial(requests.launch, comm._session, (bind(comm, form, call),))
        except HandOver as hand_over:
            reason, refusal = hand_over.reason, hand_over.with_traceback(None)
    start_in_mpi = _mpis_own(comm, form, f"I{form.__name__.lower()}", call)

    def hand_over_again() -> MPI.Request:
        if refusal:
            comm._session.compare_signatures(call, refusal, blocking=False)
        elif comm._opened:
            comm._opened.check_ready()
        comm._handed_to_mpi[reason] += 1
        request: MPI.Request = start_in_mpi()
        return request

    return hand_over_again


def nonblocking(form: Callable[P, Invocation]) -> Callable[Concatenate["Comm", P], MPI.Request]:
    @wraps(form)
    def method(self: "Comm", /, *args: P.args, **kwargs: P.kwargs) -> MPI.Request:
        return _starter(self, form, form(*args, **kwargs))()

    return _named(method, f"I{form.__name__.lower()}")


def persistent(form: Callable[..., Invocation]) -> Callable[..., MPI.Prequest]:
    count = len(_parameters(form))

    @wraps(form)
    def method(self: "Comm", /, *args: Any, info: Any = None, **kwargs: Any) -> MPI.Prequest:
        given = args[:count] if len(args) == count + 1 else args  # The last one is `info`.
        self._session  # noqa: B018  This call may block, so a deferred set-up can happen now.
        return requests.persist(_starter(self, form, form(*given, **kwargs)))

    return _named(method, f"{form.__name__}_init")


def add_fast_methods(cls: type, form: Callable[..., Invocation]) -> None:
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
        method = native.make_method(cls, *kind, *fallbacks, name, docstring, roles, required)
        setattr(cls, name, method)
    setattr(cls, f"_{form.__name__}", vars(cls)[form.__name__])


def _named(method: F, name: str) -> F:
    vars(method)["__signature__"] = _with_self(vars(method)["__wrapped__"])
    method.__name__ = method.__qualname__ = name
    return method


@cache
def _with_self(form: Callable[..., Invocation]) -> inspect.Signature:
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    return inspect.Signature([first, *_parameters(form).values()])


@cache
def _parameters(form: Callable[..., Invocation]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(form).parameters
