"""Proves one instance of a collective by running all ranks' programs on symbols.

It checks what the slice loop really runs, the placed programs, for one size and root:

- every output holds exactly the right contributions, and all ranks sum them in the same tree;
- transfers pair up, in length and link too, and finish even if no send is buffered;
- nothing is read unwritten or overwritten in flight, and the input stays as it was;
- no rank leaves a barrier before it has heard from all, directly or not.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hccl_mpi.problems import Problem
from hccl_mpi.schedule.builder import Schedule
from hccl_mpi.schedule.collectives import PAIR_COUNTS, REDUCING, Collective
from hccl_mpi.schedule.placement import place
from hccl_mpi.schedule.program import Message, Program, Round
from hccl_mpi.schedule.symbols import Instance, Memory, Term, Terms, rank_list


def verify(
    schedules: Sequence[Schedule], strict: bool = False, sources: tuple[int, ...] = ()
) -> int:
    """Checks every placement of these schedules, one for each rank, or raises a Problem.

    Returns the most scratch chunks that any of the programs needs.
    """
    first = schedules[0]
    instance = Instance(first.collective, first.size, first.root, first.parts, sources)
    scratch = 0
    for in_place in (True,) if first.collective is Collective.BCAST else (False, True):
        checked = None
        for streaming in (False, True) if first.collective in REDUCING else (False,):
            programs = [place(schedule, in_place, streaming) for schedule in schedules]
            if programs != checked:
                verify_programs(instance, programs, in_place, strict)
                scratch = max(scratch, *(program.scratch_chunks for program in programs))
            checked = programs
    return scratch


def verify_programs(
    instance: Instance, programs: Sequence[Program], in_place: bool = False, strict: bool = False
) -> None:
    _Job(instance, programs, in_place).run(strict)


class _Sent(NamedTuple):
    message: Message
    terms: list[Term]
    lengths: list[Hashable]
    heard: int


@dataclass
class _Rank:
    memory: Memory
    heard: int  # A bit for each rank that is known to have entered the call.
    unfinished_sends: int = 0
    waiting: str = ""


class _Job:
    def __init__(self, instance: Instance, programs: Sequence[Program], in_place: bool) -> None:
        self.instance = instance
        self.programs = programs
        self.terms = Terms(instance)
        self.ranks = [
            _Rank(Memory(self.terms, rank, program.slots, in_place), 1 << rank)
            for rank, program in enumerate(programs)
        ]
        self.channels: defaultdict[tuple[int, int], deque[_Sent]] = defaultdict(deque)
        self.woken = deque(range(instance.size))

    def run(self, strict: bool) -> None:
        running = {rank: self._program(rank) for rank in range(self.instance.size)}
        while self.woken:
            rank = self.woken.popleft()
            if rank in running:
                self.ranks[rank].waiting = next(running[rank], "")
                if not self.ranks[rank].waiting:
                    del running[rank]
        if running:
            stuck = [f"rank {rank} {self.ranks[rank].waiting}" for rank in list(running)[:4]]
            raise Problem(f"deadlock, or transfers that do not pair up: {'; '.join(stuck)}")
        if self.instance.collective is Collective.BARRIER:
            self._check_barrier()
        else:
            self.terms.check_outputs([state.memory.outputs() for state in self.ranks], strict)

    def _program(self, rank: int) -> Iterator[str]:
        """Yields what the rank waits for, each time that it cannot go on."""
        for number, round_ in enumerate(self.programs[rank].rounds):
            try:
                for wait in self._round(rank, round_):
                    yield f"waits in round {number} {wait}"
            except Problem as problem:
                raise Problem(f"rank {rank}, round {number}: {problem}") from None

    def _round(self, rank: int, round_: Round) -> Iterator[str]:
        state = self.ranks[rank]
        memory = state.memory
        for message in round_.receives:
            memory.expect(self._checked(rank, message).places)
        for message in round_.sends:
            terms = memory.send(self._checked(rank, message).places)
            lengths = [memory.length(where) for where in message.places]
            self.channels[rank, message.peer].append(_Sent(message, terms, lengths, state.heard))
            self.woken.append(message.peer)
        state.unfinished_sends = len(round_.sends)
        for fold in round_.early:
            memory.fold(fold)
        for message in round_.receives:
            while not self.channels[message.peer, rank]:
                yield f"to receive from rank {message.peer}"
            self._deliver(state, message, self.channels[message.peer, rank].popleft())
        for fold in round_.folds:
            memory.fold(fold)
        for message in round_.receives:
            self.ranks[message.peer].unfinished_sends -= 1
            self.woken.append(message.peer)
        while state.unfinished_sends:
            yield f"for its sends to ranks {[m.peer for m in round_.sends][:4]}"
        memory.end_round()

    def _checked(self, rank: int, message: Message) -> Message:
        if message.peer == rank or not 0 <= message.peer < self.instance.size:
            raise Problem(f"names peer {message.peer}")
        if self.instance.collective in PAIR_COUNTS and len(message.places) > 1:
            raise Problem("joins blocks in one message, but each must travel whole and alone")
        return message

    def _deliver(self, state: _Rank, message: Message, sent: _Sent) -> None:
        if message.p2p_only != sent.message.p2p_only:
            raise Problem(f"disagrees with rank {message.peer} on p2p_only")
        if sent.lengths != [state.memory.length(where) for where in message.places]:
            raise Problem(
                f"expects chunks {[where.chunk for where in message.places]} from rank "
                f"{message.peer}, which sends {[where.chunk for where in sent.message.places]}: "
                "their lengths can differ"
            )
        state.memory.receive(message.places, sent.terms)
        state.heard |= sent.heard

    def _check_barrier(self) -> None:
        everyone = (1 << self.instance.size) - 1
        for rank, state in enumerate(self.ranks):
            if state.heard != everyone:
                absent = rank_list(everyone & ~state.heard)
                raise Problem(f"rank {rank} can leave the barrier before {absent} came")
