"""Runs transfers with other ranks, all at once, so that none can hold up another.

The two ends of a transfer first swap its length and dtype. Data moves only if they agree.
"""

import os
import struct
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi._native import lib
from hccl_mpi.diagnosis import inquiry, watch
from hccl_mpi.diagnosis.signatures import name_ranks
from hccl_mpi.diagnosis.verdicts import Verdict
from hccl_mpi.elements import element_name, element_size
from hccl_mpi.logs import logger
from hccl_mpi.problems import Result
from hccl_mpi.runtime.fabric import SideKind
from hccl_mpi.runtime.session import Session
from hccl_mpi.transfers.payloads import Payload

# In seconds.
NAPS_AFTER = 0.02
NAP = 0.0005
RECEIVE_GRACE = 0.5  # For receives that MPI has begun and cannot cancel.

HEADER = struct.Struct("<qq")


class Transfer(NamedTuple):
    payload: Payload
    peer: int
    sending: bool
    header: bytes


def disagreement(name: str, rank: int, transfer: Transfer, theirs: bytes) -> str:
    def amount(header: bytes) -> str:
        nbytes, code = HEADER.unpack(header)
        return f"{nbytes // element_size(code)} {element_name(code)}" if nbytes else "nothing"

    ends = [(rank, amount(transfer.header)), (transfer.peer, amount(theirs))]
    (sender, sent), (receiver, expected) = ends if transfer.sending else reversed(ends)
    return (
        f"{name}: rank {sender} sends {sent} where rank {receiver} receives {expected} "
        f"({transfer.payload.name} of rank {rank})"
    )


class Flight:
    def __init__(self, session: Session, name: str, transfers: list[Transfer]) -> None:
        self.session, self.name, self.transfers = session, name, transfers
        # By peer and direction, in order: the transfers whose peer has not yet announced its end.
        self.unmet: dict[tuple[int, bool], deque[tuple[Transfer, bytearray, MPI.Request]]]
        self.unmet = defaultdict(deque)
        self.sends: list[tuple[int, MPI.Request]] = []
        self.receives: list[tuple[int, MPI.Request]] = []
        self.leavers: set[int] = set()
        self.next_question, self.next_report = 0.0, inquiry.REPORT_AFTER

    def run(self) -> int:
        """Returns the nanoseconds until the last peer came."""
        try:
            self._announce()
            waited = self._wait()
        except BaseException as error:
            self._fail(Verdict("error", self._accident(error), Result.REMOTE))
            self._abandon()
            raise
        if waited is None:
            self._abandon()
            self.session.raise_failure(self)
        return waited

    def _accident(self, error: BaseException) -> str:
        return f"rank {self.session.rank} was interrupted by {error!r:.200} in {self.name}"

    def _fail(self, verdict: Verdict) -> None:
        watch.pronounce(self.session, verdict)

    def _send(self, data: Any, peer: int, kind: SideKind) -> None:
        wiring = self.session.wiring
        tag = wiring.fabric.side_tag(wiring.contexts[peer], kind)
        request = wiring.fabric.data.Isend([data, MPI.BYTE], wiring.members[peer], tag)
        self.sends.append((peer, request))

    def _receive(self, room: Any, peer: int, kind: SideKind) -> MPI.Request:
        wiring = self.session.wiring
        tag = wiring.fabric.side_tag(wiring.contexts[self.session.rank], kind)
        request = wiring.fabric.data.Irecv([room, MPI.BYTE], wiring.members[peer], tag)
        self.receives.append((peer, request))
        return request

    def _announce(self) -> None:
        kinds = SideKind.WILL_RECEIVE, SideKind.WILL_SEND
        for transfer in self.transfers:
            _, peer, sending, header = transfer
            theirs = bytearray(HEADER.size)
            request = self._receive(theirs, peer, kinds[not sending])
            self.unmet[peer, sending].append((transfer, theirs, request))
            self._send(header, peer, kinds[sending])

    def _start_met(self) -> bool:
        moved = False
        for channel, queue in list(self.unmet.items()):
            while queue and queue[0][2].Test():
                transfer, theirs, _ = queue.popleft()
                if theirs != transfer.header:
                    message = disagreement(self.name, self.session.rank, transfer, bytes(theirs))
                    self._fail(Verdict("mismatch", message, Result.PARA))
                    return True
                post = self._send if transfer.sending else self._receive
                for _, piece in transfer.payload.pieces():
                    post(piece, transfer.peer, SideKind.DATA)
                moved = True
            if not queue:
                del self.unmet[channel]
        return moved

    def _wait(self) -> int | None:
        """None if the communicator has failed."""
        began = last_move = all_met = time.monotonic()
        next_attendance = began + watch.TICK_SECONDS
        while not self.session.verdict:
            moved = self._start_met()
            requests = [request for _, request in self.receives + self.sends]
            now = time.monotonic()
            if moved:
                all_met = now
            if not self.unmet and not self.session.verdict:
                finished = MPI.Request.Testsome(requests)
                if finished is None:
                    return round((all_met - began) * 1e9)
                moved |= bool(finished)
            lib.hccl_advance()
            if moved:
                last_move = now
                continue
            idle = now - last_move
            if now >= next_attendance:
                next_attendance = now + watch.TICK_SECONDS
                self._attend(idle, now)
            self._rest(idle)
        return None

    def _attend(self, idle: float, now: float) -> None:
        session = self.session
        session.attend()
        if session.options.timeout and idle > session.options.timeout:
            self._fail(self._absence(idle))
        elif idle > self.next_report:
            self.next_report *= 2
            logger.warning("%s; it keeps waiting", self._absence(idle).message)
        elif now >= self.next_question:
            self.next_question = now + inquiry.LONGEST_BETWEEN_QUESTIONS
            # What a peer announced before it left has had the time between two questions to come.
            known, self.leavers = self.leavers, watch.leavers_among(session, self._unmet_peers())
            if gone := known & self.leavers:
                message = (
                    f"{self.name}: rank {session.rank} lists a transfer with rank {min(gone)}, "
                    "which has ended or freed the communicator"
                )
                self._fail(Verdict("mismatch", message, Result.PARA))

    def _unmet_peers(self) -> set[int]:
        return {peer for peer, _ in self.unmet}

    def _rest(self, idle: float) -> None:
        # Data moves only while both ends call MPI, so naps are for peers that have not come.
        if idle > NAPS_AFTER and self.unmet:
            time.sleep(NAP)
        else:
            os.sched_yield()

    def _absence(self, idle: float) -> Verdict:
        missing = sorted(self._unmet_peers())
        stalled = missing or sorted({peer for peer, each in self.receives + self.sends if each})
        what = "to list the other end of a transfer" if missing else "to finish a transfer"
        message = (
            f"rank {self.session.rank} waited {idle:.1f} s in {self.name} "
            f"for {name_ranks(stalled)} {what}"
        )
        return Verdict("timeout", message, Result.TIMEOUT, tuple(stalled))

    def _abandon(self) -> None:
        """`resume` takes in what was sent. Until then MPI may be reading the buffers."""
        self.session.kept.append(self)
        receives = _active(self.receives)
        for request in receives:
            request.Cancel()
        deadline = time.monotonic() + RECEIVE_GRACE
        while not MPI.Request.Testall(receives) and time.monotonic() < deadline:
            time.sleep(NAP)
        for request in _active(self.receives + self.sends):
            request.Free()


def _active(requests: Iterable[tuple[int, MPI.Request]]) -> list[MPI.Request]:
    return [request for _, request in requests if request]
