"""The requests of nonblocking and persistent calls.

Each holds one of MPI's generalized requests, so MPI's own Waitall, Testany and the rest take it
beside native ones. Its own Wait also runs the call, and raises the full error.
"""
# mypy: disable-error-code="misc"

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, Literal

from mpi4py import MPI

from hccl_mpi.arguments.handles import copy_handle
from hccl_mpi.errors import BadValue, HcclError
from hccl_mpi.native import BoundCall
from hccl_mpi.runtime.session import Session

_NativeRequest = MPI.Request  # install() puts a subclass under that name.
_NULL = MPI.REQUEST_NULL.handle


def _until_all(calls: list[BoundCall], requests: Sequence[MPI.Request]) -> None:
    for call in calls:
        call.wait()


def _until_any(calls: list[BoundCall], requests: Sequence[MPI.Request]) -> None:
    """Waiting inside MPI would keep signal handlers from running."""
    while not (
        calls[0].poll() or any(each.Get_status() for each in requests if each.handle != _NULL)
    ):
        os.sched_yield()


def _once(calls: list[BoundCall], requests: Sequence[MPI.Request]) -> None:
    for call in calls:
        call.poll()


def _on_lists(name: str, advance: Callable[[list[BoundCall], Sequence[MPI.Request]], None]) -> Any:
    mpis_own = getattr(_NativeRequest, name)

    @wraps(mpis_own)
    def method(requests: Sequence[MPI.Request], *args: Any, **kwargs: Any) -> Any:
        ours = [
            (each, call)
            for each in requests
            if isinstance(each, _OURS) and (call := each._call) and each.handle != _NULL
        ]
        try:
            if ours:
                advance([call for _, call in ours], requests)
            return mpis_own(requests, *args, **kwargs)
        except MPI.Exception:
            for request, call in ours:
                if call.ended and call.failed:
                    with suppress(MPI.Exception):
                        request.Wait()
                    call.wait()
            raise
        finally:
            for request, _ in ours:
                if isinstance(request, Request) and request.handle == _NULL:
                    request._call = None  # Lets go of the buffers.

    return staticmethod(method)


class ListMethods:
    """MPI's methods for lists of requests, which here run our calls and raise their full errors."""

    __slots__ = ()

    Waitall, waitall = (_on_lists(name, _until_all) for name in ("Waitall", "waitall"))
    Waitany, waitany, Waitsome, waitsome = (
        _on_lists(name, _until_any) for name in ("Waitany", "waitany", "Waitsome", "waitsome")
    )
    Testall, testall, Testany, testany, Testsome, testsome = (
        _on_lists(spelling, _once)
        for name in ("Testall", "Testany", "Testsome")
        for spelling in (name, name.lower())
    )


class StartMethods(ListMethods):
    __slots__ = ()

    @staticmethod
    def Startall(requests: Sequence[MPI.Prequest]) -> None:
        for request in requests:
            request.Start()


class Request(ListMethods, MPI.Request):
    _call: BoundCall | None = None  # csrc/python/entry.c sets it too.

    def Wait(self, status: MPI.Status | None = None) -> Literal[True]:
        if call := self._call:
            try:
                call.wait()
            except HcclError:
                with suppress(MPI.Exception):  # The same error, without its message.
                    _NativeRequest.Wait(self)
                raise
            finally:
                self._call = None
        return _NativeRequest.Wait(self, status)

    def Test(self, status: MPI.Status | None = None) -> bool:
        if self._call:
            return self._call.poll() and self.Wait(status)
        return _NativeRequest.Test(self, status)

    def wait(self, status: MPI.Status | None = None) -> Any:
        self.Wait(status)

    def test(self, status: MPI.Status | None = None) -> tuple[bool, Any]:
        return self.Test(status), None


def launch(session: Session, calls: tuple[BoundCall, ...]) -> Request:
    request = Request(_NativeRequest.fromhandle(session.launch(calls, with_request=True)))
    request._call = calls[-1]
    return request


class Prequest(StartMethods, MPI.Prequest):
    """Between calls its handle is the null request, so MPI's own Startall refuses it loudly."""

    _begin: Callable[[], MPI.Request] | None = None
    _running: MPI.Request | None = None

    def Start(self) -> None:
        if self._begin is None:
            raise BadValue("the request has been freed", error_class=MPI.ERR_REQUEST)
        if self._is_active():
            raise BadValue(
                "the request is active, expected Wait first", error_class=MPI.ERR_REQUEST
            )
        self._running = self._begin()
        if call := getattr(self._running, "_call", None):
            call.hold_request()
        self._follow()

    @property
    def _call(self) -> BoundCall | None:
        return getattr(self._running, "_call", None) if self._is_active() else None

    def _is_active(self) -> bool:
        """A wait for a copy of the handle frees it, and leaves this one stale."""
        if (call := getattr(self._running, "_call", None)) and call.request_was_freed:
            copy_handle(MPI.REQUEST_NULL, self)
        return self.handle != _NULL

    def _follow(self) -> None:
        """Takes the running request's handle."""
        assert self._running is not None
        copy_handle(self._running, self)

    def _finish(self, method: str, status: MPI.Status | None) -> Any:
        # MPI's Waitall may have ended the call, and then the running request's handle is stale.
        if not self._is_active():
            return getattr(_NativeRequest, method)(self, status)
        try:
            return getattr(self._running, method)(status)
        finally:
            self._follow()

    def Wait(self, status: MPI.Status | None = None) -> Literal[True]:
        self._finish("Wait", status)
        return True

    def Test(self, status: MPI.Status | None = None) -> bool:
        return bool(self._finish("Test", status))

    def wait(self, status: MPI.Status | None = None) -> Any:
        self.Wait(status)

    def test(self, status: MPI.Status | None = None) -> tuple[bool, Any]:
        return self.Test(status), None

    def Free(self) -> None:
        self.Wait()
        self._begin = self._running = None

    def free(self) -> None:
        self.Free()

    def __bool__(self) -> bool:
        return self._begin is not None

    def __eq__(self, other: object) -> bool:
        """Its handle does not tell: that is null between calls."""
        return self is other if self else _NativeRequest.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return self is not other if self else _NativeRequest.__ne__(self, other)


_OURS = Request, Prequest


def persist(begin: Callable[[], MPI.Request]) -> Prequest:
    request = Prequest()
    request._begin = begin
    return request
