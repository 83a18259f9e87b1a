"""The requests of nonblocking and persistent calls.

Each holds one of MPI's generalized requests, so MPI's own Waitall, Testany and the rest take it
beside native ones. Its own Wait also runs the call, and raises the full error.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from mpi4py import MPI

from hccl_mpi._native import ffi
from hccl_mpi.errors import BadValue, HcclError
from hccl_mpi.runtime.entry import BoundCall
from hccl_mpi.runtime.session import Session


class Request(MPI.Request):
    _session: Session | None = None
    _call: BoundCall | None = None

    def Wait(self, status: MPI.Status | None = None) -> Literal[True]:
        session, call = self._session, self._call
        if session and call:
            try:
                call.wait()
            except HcclError:
                with suppress(MPI.Exception):  # The same error, without its message.
                    MPI.Request.Wait(self)
                raise
            finally:
                self._session = self._call = None
                session.forget_ended()
        return MPI.Request.Wait(self, status)

    def Test(self, status: MPI.Status | None = None) -> bool:
        if self._call:
            return self._call.poll() and self.Wait(status)
        return MPI.Request.Test(self, status)

    def wait(self, status: MPI.Status | None = None) -> Any:
        self.Wait(status)

    def test(self, status: MPI.Status | None = None) -> tuple[bool, Any]:
        return self.Test(status), None


def launch(session: Session, calls: tuple[BoundCall, ...]) -> Request:
    request = Request(MPI.Request.fromhandle(session.launch(calls, with_request=True)))
    request._session, request._call = session, calls[-1]
    return request


class Prequest(MPI.Prequest):
    """Between calls its handle is the null request, so MPI's own Startall refuses it loudly."""

    _begin: Callable[[], MPI.Request] | None = None
    _running: MPI.Request | None = None

    def Start(self) -> None:
        if self._begin is None:
            raise BadValue("the request has been freed", error_class=MPI.ERR_REQUEST)
        if self.handle != MPI.REQUEST_NULL.handle:
            raise BadValue(
                "the request is active, expected Wait first", error_class=MPI.ERR_REQUEST
            )
        self._running = self._begin()
        self._follow()

    @classmethod
    def Startall(cls, requests: Sequence[MPI.Prequest]) -> None:
        for request in requests:
            request.Start()

    def _follow(self) -> None:
        """Takes the running request's handle."""
        assert self._running is not None
        ours, its = (ffi.cast("void *", MPI._addressof(each)) for each in (self, self._running))
        ffi.memmove(ours, its, MPI._sizeof(MPI.Request))

    def _finish(self, method: str, status: MPI.Status | None) -> Any:
        # MPI's Waitall may have ended the call, and then the running request's handle is stale.
        if self.handle == MPI.REQUEST_NULL.handle:
            return getattr(MPI.Request, method)(self, status)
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


def persist(begin: Callable[[], MPI.Request]) -> Prequest:
    request = Prequest()
    request._begin = begin
    return request
