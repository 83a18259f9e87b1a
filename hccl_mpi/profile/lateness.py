"""Finds, for each sampled instant, which ranks wait and because of whom.

A rank in a call is waiting if the rank that it needs is computing, and comes to its next call
before the first one's wait ends. If that rank is itself waiting, the blame passes along the chain.
"""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter

from hccl_mpi.profile.records import IN_CALL, NO_ONE, NO_SITE, Record, Stretch

# The clocks of two hosts drift, and a peer that waits too may send a little before its own call
# ends. For each of these, the peer may seem to come later by this part of the wait.
LEEWAY = 0.25

Job = Mapping[int, Record]
Delay = tuple[int, int, int]  # A late rank, and the sites of its last call and its next.
# What a rank does at an instant: it waits because of a delay, or else one of these.
State = Delay | str
COMPUTING, COMMUNICATING = "computing", "communicating"


def states_by_rank(job: Job, has_failed: bool) -> dict[int, tuple[State, ...]]:
    """It first gives all ranks equally many samples."""
    last = max(job, key=lambda rank: job[rank].ended_ns)
    count = (min if has_failed else max)(len(each.samples) for each in job.values())
    for rank, each in job.items():
        awaited = NO_ONE if rank == last else last
        finished = Stretch(each.ended_ns, job[last].ended_ns, NO_SITE, IN_CALL, awaited)
        each.samples = each.samples[:count] + [finished] * (count - len(each.samples))
    instants: list[list[State]] = []
    for doing, repeats in groupby(zip(*(each.samples for each in job.values()), strict=True)):
        instants += [_states(job, dict(zip(job, doing, strict=True)))] * len(list(repeats))
    columns = zip(*instants, strict=True) if instants else [()] * len(job)
    return dict(zip(job, columns, strict=True))


def _states(job: Job, doing: dict[int, Stretch]) -> list[State]:
    needs = _needs(job, doing)
    found: dict[int, State] = {}
    for rank in needs:
        chain = []
        late: int | None = rank
        while late in needs and late not in found:
            chain.append(late)
            found[late] = COMMUNICATING  # So a circle ends here.
            late = needs[late]
        if late is not None:
            state = found.get(late) or (late, doing[late].site, doing[late].next_site)
            for each in chain:
                found[each] = state
    return [found.get(rank, COMPUTING) for rank in doing]


def _needs(job: Job, doing: dict[int, Stretch]) -> dict[int, int | None]:
    """For each rank in a call, the rank without which it cannot go on."""
    needs: dict[int, int | None] = {}
    absent: dict[frozenset[int], list[tuple[int, int]]] = {}
    for rank, (began, ended, _, next_site, awaited) in doing.items():
        if next_site != IN_CALL:
            continue
        needs[rank] = None
        if peer := doing.get(awaited):
            doubts = (job[rank].host != job[awaited].host) + (peer.next_site == IN_CALL)
            if peer.ended_ns <= ended + doubts * LEEWAY * (ended - began):
                needs[rank] = awaited
        elif awaited < NO_ONE:  # A collective of MPI's, which does not say whom it awaits.
            if (group := job[rank].group(awaited)) not in absent:
                absent[group] = _not_yet_in_call(group, job, doing)
            if count := bisect_right(absent[group], ended, key=itemgetter(0)):
                needs[rank] = absent[group][count - 1][1]
    return needs


def _not_yet_in_call(
    group: frozenset[int], job: Job, doing: dict[int, Stretch]
) -> list[tuple[int, int]]:
    """When each such rank ends what it is doing. It may be in MPI's call on another group."""
    return sorted(
        (each.ended_ns, rank)
        for rank in group
        if (each := doing.get(rank))
        and (each.awaited >= NO_ONE or job[rank].group(each.awaited) is not group)
    )
