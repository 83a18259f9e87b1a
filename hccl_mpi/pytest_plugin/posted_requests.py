"""Holds the requests of a test's messages, and so their buffers: a failure may drop them."""

import threading
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from mpi4py import MPI

from hccl_mpi.native import entry

_POSTING_METHODS = (
    *("Isend", "Issend", "Ibsend", "Irsend", "Irecv", "Isendrecv", "Isendrecv_replace"),
    *("isend", "issend", "ibsend", "irecv"),
)
FEWEST_BEFORE_PRUNING = 256

Posted = tuple[MPI.Request, int]  # With the thread that has posted it.


class PostedRequests:
    def __init__(self) -> None:
        self.is_noting = False
        self._posted: dict[int, Posted] = {}
        self._limit = FEWEST_BEFORE_PRUNING
        for cls in _with_subclasses(MPI.Comm):
            for name in vars(cls).keys() & _POSTING_METHODS:
                entry.set_class_attribute(cls, name, self._noting_result(vars(cls)[name]))
        start, start_all = vars(MPI.Prequest)["Start"], MPI.Prequest.Startall

        @wraps(start)
        def noting_start(request: MPI.Prequest, /) -> None:
            __tracebackhide__ = True
            start(request)
            self._note([request])

        @wraps(start_all)
        def noting_start_all(requests: list[MPI.Prequest]) -> None:
            __tracebackhide__ = True
            start_all(requests)
            self._note(requests)

        entry.set_class_attribute(MPI.Prequest, "Start", noting_start)
        entry.set_class_attribute(MPI.Prequest, "Startall", staticmethod(noting_start_all))

    def take(self) -> list[Posted]:
        """The latest first."""
        posted, self._posted = self._posted, {}
        return list(posted.values())[::-1]

    def _noting_result(self, post: Callable[..., MPI.Request]) -> Callable[..., MPI.Request]:
        @wraps(post)
        def method(*args: Any, **kwargs: Any) -> MPI.Request:
            __tracebackhide__ = True
            request = post(*args, **kwargs)
            self._note([request])
            return request

        return method

    def _note(self, requests: Iterable[MPI.Request]) -> None:
        if not self.is_noting:
            return
        posted = self._posted
        for request in requests:
            posted[id(request)] = request, threading.get_ident()
        if len(posted) > self._limit:
            for key, (request, _) in posted.copy().items():
                if not request:
                    posted.pop(key, None)
            self._limit = FEWEST_BEFORE_PRUNING + 2 * len(posted)


def _with_subclasses(cls: type) -> set[type]:
    return {cls}.union(*map(_with_subclasses, cls.__subclasses__()))
