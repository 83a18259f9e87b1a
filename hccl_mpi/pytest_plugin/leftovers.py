"""Clears away the messages and requests of a failed test, which later tests would else meet."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from mpi4py import MPI

from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.pytest_plugin.posted_requests import PostedRequests
from hccl_mpi.pytest_plugin.postponed_frees import PostponedFrees

MOST_COMMS = 4096
SECONDS_FOR_THREADS = 0.5  # A waiting one is interrupted within 50 ms.
SECONDS_FOR_TRANSFERS = 20.0
QUIET_ROUNDS = 3


class Leftovers:
    def __init__(self, comm: MPI.Intracomm) -> None:
        """`comm` has all ranks, and the program does not know it."""
        self._comm = comm
        self._requests, self.frees = PostedRequests(), PostponedFrees()
        self._room = ffi.new("hccl_live_comm[]", MOST_COMMS)
        self._lasting_comms: set[int] = set()
        self._lasting_threads: set[threading.Thread] = set()

    def keep_what_exists(self) -> None:
        """It belongs to an earlier test or to a wider fixture."""
        self._requests.take()
        self._requests.is_noting = self.frees.is_postponing = True
        self._lasting_comms = {each.id for each in self._live_comms()}
        self._lasting_threads = set(threading.enumerate()) - {threading.current_thread()}

    def stop_noting(self) -> None:
        self._requests.is_noting = self.frees.is_postponing = False
        self._requests.take()

    def is_thread_of_test(self) -> bool:
        own = threading.get_ident()
        return not any(each.ident == own and each.is_alive() for each in self._lasting_threads)

    def clear(self) -> str:
        """Collective. Returns why later tests cannot run, if they cannot."""
        self._await_threads()
        sends, receives = self._withdraw_requests()
        is_drained = self._drain(sends, receives)
        if sends or receives:  # A send may have gone to a rank that has freed the communicator.
            entry.keep_forever((sends, receives))
        if not is_drained:
            return "the test has left a receive that can be neither ended nor cancelled"
        return self._compare_collective_calls()

    def _live_comms(self) -> list[Any]:
        count = lib.hccl_list_live_comms(self._room, MOST_COMMS)
        return [each for each in self._room[0:count] if each.handle != self._comm.handle]

    def _await_threads(self) -> None:
        end = time.monotonic() + SECONDS_FOR_THREADS
        for thread in set(threading.enumerate()) - self._lasting_threads:
            with suppress(RuntimeError, AssertionError):  # It is this one, or not Python's.
                thread.join(max(0, end - time.monotonic()))

    def _withdraw_requests(self) -> tuple[list[MPI.Request], list[MPI.Request]]:
        """Returns the sends and the receives that have yet to end."""
        others = {each.ident for each in threading.enumerate()} - {threading.get_ident()}
        sends, receives, seen = list[MPI.Request](), list[MPI.Request](), set()
        for request, thread in self._requests.take():
            # If it was completed through a copy, its handle is gone or is a later request's.
            kind = lib.hccl_kind_of_message(request.handle)
            if request and (kind == lib.HCCL_NO_MESSAGE or thread in others):
                entry.keep_forever(request)
            elif request and request.handle not in seen:
                seen.add(request.handle)
                if _has_ended(request):  # A persistent one may be inactive.
                    continue
                if kind == lib.HCCL_OPEN_RECEIVE:
                    request.Cancel()
                (sends if kind == lib.HCCL_OPEN_SEND else receives).append(request)
        return sends, receives

    def _drain(self, sends: list[MPI.Request], receives: list[MPI.Request]) -> bool:
        """Receives all that was sent. Returns whether all ranks' receives have ended."""
        comms = [MPI.Comm.fromhandle(each.handle) for each in self._live_comms()]
        status, quiet_rounds = MPI.Status(), 0
        end = time.monotonic() + SECONDS_FOR_TRANSFERS
        while quiet_rounds < QUIET_ROUNDS:
            self._flush()
            is_busy = False
            for comm in comms:
                while message := comm.Improbe(status=status):
                    receives.append(message.Irecv(bytearray(status.Get_count())))
                    is_busy = True
            for requests in sends, receives:
                requests[:] = [each for each in requests if not _has_ended(each)]
            state = is_busy, bool(receives), time.monotonic() > end
            any_is_busy, any_receives, is_late = map(
                any, zip(*self._comm.allgather(state), strict=True)
            )
            if is_late:
                return not any_receives
            quiet_rounds = 0 if any_is_busy or any_receives else quiet_rounds + 1
        return True

    def _flush(self) -> None:
        """A rank's earlier messages arrive before the one that it sends here."""
        comm, rank, size = self._comm, self._comm.Get_rank(), self._comm.Get_size()
        for step in range(1, size):
            comm.Sendrecv(b"", (rank + step) % size, 0, bytearray(), (rank - step) % size, 0)

    def _compare_collective_calls(self) -> str:
        """MPI would match a call that only some ranks have made with the others' next one."""
        own = [
            (each.id, MPI.Comm.fromhandle(each.handle).Get_name(), each.collective_calls)
            for each in self._live_comms()
            if each.id and each.id in self._lasting_comms
        ]
        counts = defaultdict(set)
        for entries in self._comm.allgather(own):
            for key, name, count in entries:
                counts[key].add(count)
                if len(counts[key]) > 1:
                    where = name or "a communicator that outlives the test"
                    return f"only some ranks have begun one of MPI's own collectives on {where}"
        return ""


def _has_ended(request: MPI.Request) -> bool:
    try:
        return request.Test()
    except MPI.Exception:  # A message was too long for it, say.
        return True
