"""What one rank does about stalled batches and messages. Only their peers are concerned."""

import math
from collections.abc import Set
from typing import Any

from hccl_mpi.formatting import format_ranks
from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import control, stall_detector
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.journals import Journal
from hccl_mpi.runtime.faults.monitored import Monitored
from hccl_mpi.runtime.faults.stall_detector import (
    FIRST_QUERY_AFTER,
    LONGEST_BETWEEN_QUERIES,
    Retries,
)
from hccl_mpi.schedule.collectives import Batch


class EndedPeers:
    """Finds out whether peers have ended."""

    def __init__(self) -> None:
        self._unanswered: dict[int, int] = {}  # The rank by the query's serial.
        self._left: set[int] = set()

    def receive(self, journal: Journal) -> None:
        if (rank := self._unanswered.pop(journal.serial, None)) is not None and journal.has_left:
            self._left.add(rank)

    def ask(self, session: Monitored, ranks: Set[int]) -> set[int]:
        """Returns those that earlier answers have shown to be gone."""
        self._left |= control.lost_among(session, ranks)
        for rank in ranks - self._left - set(self._unanswered.values()):
            self._unanswered[control.ask(session, rank, 0)] = rank
        return self._left & ranks


class EndedPeerWatch:
    """For one wait. What a peer sent before it left gets the time between two queries to come."""

    def __init__(self, first_query: float) -> None:
        self._next_query = first_query
        self._left_at_last_query: set[int] = set()

    def find(self, session: Monitored, ended: EndedPeers, ranks: Set[int], now: float) -> set[int]:
        if now < self._next_query:
            return set()
        self._next_query = now + LONGEST_BETWEEN_QUERIES
        gone = self._left_at_last_query & ranks
        self._left_at_last_query = ended.ask(session, ranks)
        return gone


class BatchStallDetector:
    def __init__(self) -> None:
        self.progress = -1  # When last seen.
        self.stalled_since = self.next_report = math.inf
        self.retries = Retries()
        self.ended_peers, self.watch = EndedPeers(), EndedPeerWatch(math.inf)

    def step(self, session: Monitored, activity: Any, now: float) -> Diagnosis | None:
        if self.progress != activity.batch_progress:
            self.progress, self.stalled_since = activity.batch_progress, now
            self.watch = EndedPeerWatch(now + FIRST_QUERY_AFTER)
            self.next_report = stall_detector.REPORT_AFTER
            self.retries = Retries()
            return None
        marks = [ffi.new("bool[]", session.size) for _ in range(2)]
        lib.hccl_list_batch_peers(session.comm, *marks)
        awaited, absent = ([rank for rank, is_ in enumerate(each) if is_] for each in marks)
        if not awaited:
            return None
        name, waited = Batch(activity.batch), now - self.stalled_since
        missing = absent or awaited
        what = "to list the other end of a transfer" if absent else "to finish a transfer"
        message = (
            f"rank {session.rank} waited {waited:.1f} s in {name.method} "
            f"for {format_ranks(missing)} {what}"
        )
        limit = (session.options.timeout or math.inf) + self.retries.extra_seconds
        if waited > limit and not self.retries.grant(session, missing, message):
            return Diagnosis("timeout", message, Result.TIMEOUT, tuple(missing))
        if waited > self.next_report:
            self.next_report *= 2
            logger.warning("%s; it keeps waiting", message)
        if gone := self.watch.find(session, self.ended_peers, set(absent), now):
            message = (
                f"{name.method}: rank {session.rank} lists a transfer with rank {min(gone)}, "
                "which has ended or freed the communicator"
            )
            return Diagnosis("mismatch", message, Result.PARA)
        return None
