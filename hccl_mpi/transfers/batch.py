"""Sends and receives that are all under way at once, so that none can hold up another.

The two ends of a transfer first swap its length and dtype. Data moves only if they agree.
"""

import os
import struct
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi import tracing
from hccl_mpi._native import lib
from hccl_mpi.diagnosis import inquiry, watch
from hccl_mpi.diagnosis.signatures import name_ranks
from hccl_mpi.diagnosis.verdicts import Verdict
from hccl_mpi.elements import element_name, element_size
from hccl_mpi.errors import BadValue, MismatchError
from hccl_mpi.logs import logger
from hccl_mpi.problems import Result
from hccl_mpi.runtime.fabric import SideKind
from hccl_mpi.runtime.session import Session
from hccl_mpi.transfers.payloads import Payload, check_peer, read_pairs

# In seconds.
NAPS_AFTER = 0.02
NAP = 0.0005
RECEIVE_GRACE = 0.5  # For receives that MPI has begun and cannot cancel.

_HEADER = struct.Struct("<qq")


class Transfer(NamedTuple):
    payload: Payload
    peer: int
    sending: bool
    header: bytes


def batch_send_recv(session: Session, sends: Any, receives: Any, name: str) -> None:
    transfers = _read("sends", sends, session.size) + _read("receives", receives, session.size)
    _check_overlaps(transfers)
    copies = _pair_own(name, transfers, session.rank)
    require_ready(session)
    began = time.monotonic_ns()
    for transfer in transfers:
        if transfer.sending:
            transfer.payload.collect()
    waited = Batch(session, name, [each for each in transfers if each.peer != session.rank]).run()
    for source, destination in copies:
        destination.payload.bytes[:] = source.payload.bytes
    for transfer in transfers:
        if not transfer.sending:
            transfer.payload.deliver()
    account(session, name, sum(each.payload.nbytes for each in transfers), began, waited)


def require_ready(session: Session) -> None:
    if lib.hccl_comm_status(session.comm).state != lib.HCCL_READY:
        session.raise_failure(None)


def account(session: Session, name: str, nbytes: int, began_ns: int, waited_ns: int) -> None:
    ended_ns = time.monotonic_ns()
    session.count_transfers(name, nbytes, (ended_ns - began_ns) / 1e9)
    if session.options.trace:
        tracing.note_transfers(session.key, name, nbytes, began_ns, ended_ns, waited_ns)


def _read(name: str, given: Any, size: int) -> list[Transfer]:
    sending, transfers = name == "sends", []
    for label, buffer, peer in read_pairs(name, given, "rank"):
        if peer != MPI.PROC_NULL:
            check_peer(label, peer, size)
            payload = Payload(label, buffer, writable=not sending)
            header = _HEADER.pack(payload.nbytes, payload.element.code if payload.nbytes else 0)
            transfers.append(Transfer(payload, peer, sending, header))
    return transfers


def _check_overlaps(transfers: list[Transfer]) -> None:
    """Only sends may share memory."""
    furthest = {True: (0, ""), False: (0, "")}  # Of the sends so far, and of the receives.
    for payload, _, sending, _ in sorted(transfers, key=lambda each: each.payload.address):
        if payload.nbytes:
            end, other = furthest[False] if sending else max(furthest.values())
            if payload.address < end:
                raise BadValue(f"{payload.name} overlaps {other}, expected separate memory")
            reach = payload.address + payload.nbytes, payload.name
            furthest[sending] = max(furthest[sending], reach)


def _pair_own(name: str, transfers: list[Transfer], rank: int) -> list[tuple[Transfer, Transfer]]:
    sends = [each for each in transfers if each.peer == rank and each.sending]
    receives = [each for each in transfers if each.peer == rank and not each.sending]
    if len(sends) != len(receives):
        raise BadValue(
            f"rank {rank} lists {len(sends)} sends to itself and {len(receives)} receives from "
            "itself, expected as many of each"
        )
    pairs = list(zip(sends, receives, strict=True))
    for send, receive in pairs:
        if send.header != receive.header:
            raise MismatchError(_disagreement(name, rank, send, receive.header))
    return pairs


def _disagreement(name: str, rank: int, transfer: Transfer, theirs: bytes) -> str:
    def amount(header: bytes) -> str:
        nbytes, code = _HEADER.unpack(header)
        return f"{nbytes // element_size(code)} {element_name(code)}" if nbytes else "nothing"

    ends = [(rank, amount(transfer.header)), (transfer.peer, amount(theirs))]
    (sender, sent), (receiver, expected) = ends if transfer.sending else reversed(ends)
    return (
        f"{name}: rank {sender} sends {sent} where rank {receiver} receives {expected} "
        f"({transfer.payload.name} of rank {rank})"
    )


class Batch:
    """The transfers with other ranks."""

    def __init__(self, session: Session, name: str, transfers: list[Transfer]) -> None:
        self.session, self.name, self.transfers = session, name, transfers
        # By peer and direction, in order: the transfers whose peer has not yet announced its end.
        self.unmet: dict[tuple[int, bool], deque[tuple[Transfer, bytearray, MPI.Request]]]
        self.unmet = defaultdict(deque)
        self.sends: list[tuple[int, MPI.Request]] = []
        self.receives: list[tuple[int, MPI.Request]] = []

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
            theirs = bytearray(_HEADER.size)
            request = self._receive(theirs, peer, kinds[not sending])
            self.unmet[peer, sending].append((transfer, theirs, request))
            self._send(header, peer, kinds[sending])

    def _start_met(self) -> bool:
        moved = False
        for channel, queue in list(self.unmet.items()):
            while queue and queue[0][2].Test():
                transfer, theirs, _ = queue.popleft()
                if theirs != transfer.header:
                    message = _disagreement(self.name, self.session.rank, transfer, bytes(theirs))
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
        next_attendance, next_report = began + watch.TICK_SECONDS, inquiry.REPORT_AFTER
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
                watch.attend()
                if self.session.options.timeout and idle > self.session.options.timeout:
                    self._fail(self._absence(idle))
                elif idle > next_report:
                    next_report *= 2
                    logger.warning("%s; it keeps waiting", self._absence(idle).message)
            self._rest(idle)
        return None

    def _rest(self, idle: float) -> None:
        # Data moves only while both ends call MPI, so naps are for peers that have not come.
        if idle > NAPS_AFTER and self.unmet:
            time.sleep(NAP)
        elif self.session.wiring.fabric.crowded:
            os.sched_yield()

    def _absence(self, idle: float) -> Verdict:
        missing = sorted({peer for peer, _ in self.unmet})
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
