"""Finds, for each sampled instant, which ranks wait and because of whom.

A rank in a call is waiting if the rank that it needs is computing, and comes to its next call
before the first one's wait ends. If that rank is itself waiting, the blame passes along the chain.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping

from hccl_mpi.profile.records import IN_CALL, NO_ONE, NO_SITE, Record, Stretch

# The clocks of two hosts drift, so the late rank may seem to come after the wait has ended.
LEEWAY_BETWEEN_HOSTS = 0.25  # As a part of the wait.

Job = Mapping[int, Record]
Blame = dict[int, int | None]  # For each rank in a call, the late one. None if it communicates.


def instants(job: Job, has_failed: bool) -> Iterator[tuple[dict[int, Stretch], Blame]]:
    """Each with what the ranks were doing."""
    last = max(job, key=lambda rank: job[rank].ended_ns)
    finished = {
        rank: Stretch(each.ended_ns, job[last].ended_ns, NO_SITE, IN_CALL, last)
        for rank, each in job.items()
    }
    counts = [len(each.samples) for each in job.values()]
    for index in range(min(counts) if has_failed else max(counts)):
        doing = {
            rank: each.samples[index] if index < len(each.samples) else finished[rank]
            for rank, each in job.items()
        }
        yield doing, _Instant(job, doing).blame()


class _Instant:
    def __init__(self, job: Job, doing: dict[int, Stretch]) -> None:
        self._job, self._doing = job, doing
        self._outside: dict[frozenset[int], list[tuple[int, int]]] = {}

    def blame(self) -> Blame:
        found: Blame = {}
        for first, stretch in self._doing.items():
            if stretch.next_site != IN_CALL:
                continue
            chain, rank = [], first
            late: int | None = first
            while late is not None and self._doing[late].next_site == IN_CALL and late not in found:
                chain.append(rank := late)
                found[rank] = None  # So a circle ends here.
                late = self._needed_by(rank)
            late = found.get(late, late) if late is not None else None
            for rank in chain:
                found[rank] = late
        return found

    def _needed_by(self, rank: int) -> int | None:
        own = self._doing[rank]
        if own.awaited < NO_ONE:
            return self._last_to_come(self._job[rank].group(own.awaited), own)
        if (peer := self._doing.get(own.awaited)) is None:
            return None
        is_remote = self._job[rank].host != self._job[own.awaited].host
        leeway = is_remote * LEEWAY_BETWEEN_HOSTS * (own.ended_ns - own.began_ns)
        # A peer that waits too may send a little before its own call ends.
        leeway += (peer.next_site == IN_CALL) * LEEWAY_BETWEEN_HOSTS * (own.ended_ns - own.began_ns)
        return own.awaited if peer.ended_ns <= own.ended_ns + leeway else None

    def _last_to_come(self, group: frozenset[int], own: Stretch) -> int | None:
        """For a collective call of MPI's, which does not say whom it is waiting for."""
        if group not in self._outside:
            members = ((self._doing[rank], rank) for rank in group if rank in self._doing)
            self._outside[group] = sorted(
                (each.ended_ns, rank) for each, rank in members if each.awaited >= NO_ONE
            )
        outside = self._outside[group]
        count = bisect_right(outside, own.ended_ns, key=lambda each: each[0])
        return outside[count - 1][1] if count else None
