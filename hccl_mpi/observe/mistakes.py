"""Says what has probably caused a deadlock."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hccl_mpi.formatting import format_ranks
from hccl_mpi.observe.deadlocks import Dependencies, Job
from hccl_mpi.observe.whereabouts import ANY, Awaits, Operation

MOST_OF_A_KIND = 3
LONGEST_CYCLE_SHOWN = 8


class Cause(NamedTuple):
    ranks: list[int]  # The others are only stuck behind these.
    headline: str
    hints: list[str]


class Wait(NamedTuple):
    rank: int
    call: str
    operation: Operation
    peer: int


def find_cause(job: Job, dead: set[int]) -> Cause:
    dependencies = Dependencies(job)
    waits = {rank: wait for rank in sorted(dead) if (wait := _wait(job, dependencies, dead, rank))}
    hints = list(dict.fromkeys(_near_misses(job, dependencies, dead)))[:MOST_OF_A_KIND]
    left_waiting = defaultdict(list)
    for wait in waits.values():
        if job[wait.peer].is_done:
            left_waiting[wait.peer].append(wait.rank)
    if left_waiting:
        finished = sorted(left_waiting)
        waiting = [rank for ranks in left_waiting.values() for rank in ranks]
        headline = (
            f"{format_ranks(waiting)} {'wait' if len(waiting) > 1 else 'waits'} for "
            f"{format_ranks(finished)}, which {'have' if len(finished) > 1 else 'has'} finished"
        )
        headline += " the test" if job[finished[0]].has_finished_test else ""
        return Cause(finished, headline, hints)
    cycle = _find_cycle(waits)
    ranks = sorted(wait.rank for wait in cycle)
    who = "wait for each other" if len(ranks) > 1 else "waits for itself"
    headline = f"{format_ranks(ranks)} {who}, and no message can arrive"
    return Cause(ranks, headline, hints or _describe_cycle(cycle))


def _wait(job: Job, dependencies: Dependencies, dead: set[int], rank: int) -> Wait | None:
    """Of those that keep the rank from going on, the one that names its peer most narrowly."""
    blocked = [
        (peers, call, operation)
        for call in job[rank].waits
        for operation in call.operations
        if (peers := dependencies.of(rank, operation)) and peers <= dead
    ]
    if not blocked:
        return None
    peers, call, operation = min(blocked, key=lambda each: len(each[0]))
    if operation.kind is Awaits.QUEUE:
        peers = dependencies.absent_from_queue(operation.number)
    peer = min(peers, key=lambda each: (each == rank, job[each].is_done, each))
    return Wait(rank, call.name, operation, peer)


def _find_cycle(waits: dict[int, Wait]) -> list[Wait]:
    path: dict[int, Wait] = {}
    rank = min(waits)
    while rank not in path:
        path[rank] = waits[rank]
        rank = waits[rank].peer
    return list(path.values())[list(path).index(rank) :]


def _describe_cycle(cycle: list[Wait]) -> list[str]:
    steps = [f"waits in {wait.call} for rank {wait.peer}" for wait in cycle]
    if len(steps) > LONGEST_CYCLE_SHOWN:
        steps[2:-1] = [f"waits likewise, and so on up to rank {cycle[-1].rank}"]
    kinds = {wait.operation.kind for wait in cycle}
    hints = [f"the cycle: rank {cycle[0].rank} {', which '.join(steps)}"]
    if kinds == {Awaits.SENDER}:
        hints.append("each of them receives first. Use Sendrecv, or start with Irecv")
    elif kinds == {Awaits.RECEIVER}:
        hints.append("each of them sends first, and MPI buffers only small messages. Use Sendrecv")
    return hints


def _near_misses(job: Job, dependencies: Dependencies, dead: set[int]) -> Iterator[str]:
    """Messages that differ from an awaited one in a single respect."""
    for rank in sorted(dead):
        arrived = [(each.peer_in_job, each) for call in job[rank].waits for each in call.unreceived]
        for receive in job[rank].operations:
            if receive.kind is Awaits.SENDER:
                for sender, send in *dependencies.sends_to[rank], *arrived:
                    yield from _difference(rank, receive, sender, send)


def _difference(rank: int, receive: Operation, sender: int, send: Operation) -> Iterator[str]:
    sends = f"rank {sender} sends tag {send.tag} to rank {rank}"
    match (
        receive.peer_in_job in (ANY, sender),
        receive.tag in (ANY, send.tag),
        receive.shares_comm_with(send),
    ):
        case True, False, True:
            yield f"{sends}, which asks it for tag {receive.tag}"
        case True, True, False:
            yield f"{sends} on {send.comm}, but that rank receives on {receive.comm}"
        case False, True, True:
            yield f"{sends}, which expects it from rank {receive.peer_in_job}"
