"""Finds out whether the peers of stalled point-to-point transfers have ended."""

from collections.abc import Set

from hccl_mpi.runtime.faults import control
from hccl_mpi.runtime.faults.journals import Journal
from hccl_mpi.runtime.faults.monitored import Monitored
from hccl_mpi.runtime.faults.stall_detector import LONGEST_BETWEEN_QUERIES


class EndedPeers:
    def __init__(self) -> None:
        self._unanswered: dict[int, int] = {}  # The rank by the query's serial.
        self._left: set[int] = set()

    def receive(self, journal: Journal) -> None:
        if (rank := self._unanswered.pop(journal.serial, None)) is not None and journal.has_left:
            self._left.add(rank)

    def ask(self, session: Monitored, ranks: Set[int]) -> set[int]:
        """Returns those that earlier answers have shown to be gone."""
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
