"""Finds the ranks whose waits can never end. In doubt, a wait can."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from hccl_mpi.observe.board_json import ranks_in
from hccl_mpi.observe.whereabouts import ANY, Awaits, Operation, Whereabouts

# Shared memory and RDMA show no sign of a transfer, whose other end may have passed us by.
SLOWEST_UNSEEN_BYTES_PER_SECOND = 500e6
FEWEST_BYTES_OF_TRANSFER = 32 << 10

Job = Mapping[int, Whereabouts]


def is_stuck(now: Whereabouts, quiet_seconds: float) -> bool:
    """Whether only other ranks could get it any further."""
    for_transfers = sum(wait.nbytes for wait in now.waits) / SLOWEST_UNSEEN_BYTES_PER_SECOND
    return (
        now.is_fresh
        and bool(now.waits)
        and now.quiet_seconds >= quiet_seconds + for_transfers
        and (now.has_finished or not now.has_active_thread)
    )


def has_stayed(now: Whereabouts, earlier: Whereabouts | None) -> bool:
    """Ranks are not seen at one instant, so one look could miss a message on its way."""
    return (
        earlier is not None
        and earlier.mark == now.mark
        and is_stuck(earlier, 0)
        and now.bytes_moved_since(earlier) < FEWEST_BYTES_OF_TRANSFER
    )


def fits(receiver: int, receive: Operation, sender: int, send: Operation) -> bool:
    return (
        send.peer_in_job == receiver
        and receive.peer_in_job in (ANY, sender)
        and receive.tag in (ANY, send.tag)
        and receive.shares_comm_with(send)
    )


class Dependencies:
    """Which ranks could end an operation. None stands for one that may end by itself."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._everyone = frozenset(range(next(iter(job.values())).size))
        self.sends_to: dict[int, list[tuple[int, Operation]]] = defaultdict(list)
        self._in_queue: dict[int, list[int]] = defaultdict(list)
        for rank, each in job.items():
            for send in each.transfers:
                if send.kind is Awaits.RECEIVER:
                    self.sends_to[send.peer_in_job].append((rank, send))
            for key in each.queues:
                self._in_queue[key].append(rank)
        self.absent_from_queue = cache(self._absent_from_queue)
        self._around_queue = cache(self._find_around_queue)
        self._absent_from_call = cache(self._find_absent_from_call)

    def of(self, rank: int, operation: Operation) -> frozenset[int] | None:
        if operation.kind is Awaits.END_OF_JOB:
            return frozenset()
        if operation.kind is Awaits.QUEUE:
            return self._around_queue(operation.number)
        if operation.kind is Awaits.UNKNOWN or not operation.comm:
            return None
        members = ranks_in(operation.comm.ranks)
        if operation.kind is Awaits.ALL:
            call = operation.comm.id, operation.number, _family(operation.name)
            return self._absent_from_call(members or self._everyone, *call)
        if operation.kind is not Awaits.ANY and self._is_under_way(rank, operation):
            return None
        peers = {operation.peer_in_job, operation.receiver_in_job} - {None}
        if peers == {ANY}:
            return members or (None if operation.comm.is_inter else self._everyone)
        return frozenset(each for each in peers if each is not None)

    def _is_under_way(self, rank: int, own: Operation) -> bool:
        if own.kind is Awaits.SENDER:
            return any(fits(rank, own, *send) for send in self.sends_to[rank])
        peer = self._job.get(own.peer_in_job)
        receives = (each for each in peer.transfers if each.kind is Awaits.SENDER) if peer else ()
        return any(fits(own.peer_in_job, each, rank, own) for each in receives)

    def _absent_from_queue(self, key: int) -> frozenset[int]:
        awaited = [self._job[rank].queues[key][1] for rank in self._in_queue[key]]
        if None in awaited:
            return frozenset()
        return frozenset().union(*set(filter(None, awaited))).difference(self._in_queue[key])

    def _find_around_queue(self, key: int) -> frozenset[int] | None:
        """If all have come, data moves or the calls differ. The journals tell which."""
        absent = self.absent_from_queue(key)
        return absent.union(self._in_queue[key]) if absent else None

    def _find_absent_from_call(
        self, members: frozenset[int], comm: int, number: int, family: str
    ) -> frozenset[int] | None:
        def has_come(rank: int) -> bool:
            if not (each := self._job.get(rank)) or not each.is_fresh:
                return False
            for other in each.operations:
                is_there = other.comm and (other.comm.id, other.number) == (comm, number)
                if other.kind is Awaits.ALL and is_there:
                    return _family(other.name) == family
            return number > 0 and each.collective_calls.get(comm, number) >= number

        return frozenset(rank for rank in members if not has_come(rank)) or None


def _family(name: str) -> str:
    """Calls that MPI lets meet each other."""
    is_access = name.startswith(("File_read", "File_write"))
    return "access" if is_access else name.lower().removesuffix("_c").removesuffix("_with_info")


def find_deadlock(job: Job, stuck: set[int]) -> set[int]:
    """Those of the stuck ranks that no other rank can free, with those that have finished. It is
    empty if that leaves no one waiting."""
    if not stuck:
        return set()
    dependencies = Dependencies(job)
    needs: dict[tuple[int, int], int] = {}  # How many operations each wait still lacks.
    waits_on: dict[frozenset[int], list[tuple[int, int]]] = defaultdict(list)
    free = set()
    for rank in stuck:
        for index, wait in enumerate(job[rank].waits):
            found = [dependencies.of(rank, each) for each in wait.operations]
            blocked = [ranks for ranks in found if ranks is not None]
            if not blocked or (wait.needs_only_one and len(blocked) < wait.count):
                free.add(rank)
            needs[rank, index] = 1 if wait.needs_only_one else len(blocked)
            for ranks in blocked:
                waits_on[ranks].append((rank, index))
    sets_with: dict[int, list[frozenset[int]]] = defaultdict(list)
    for ranks in waits_on:
        for rank in ranks:
            sets_with[rank].append(ranks)
    freed = [*free, *(sets_with.keys() - stuck)]
    while freed:
        for ranks in sets_with[freed.pop()]:
            for wait_key in waits_on.pop(ranks, []):
                needs[wait_key] -= 1
                if not needs[wait_key] and wait_key[0] not in free:
                    free.add(wait_key[0])
                    freed.append(wait_key[0])
    dead = stuck - free
    return set() if all(job[rank].has_finished for rank in dead) else dead
