"""Proves one instance of a collective by running all ranks' programs on symbols.

It reads the packed plans, which are what the slice loop runs, and checks for one size and root:

- every output holds exactly the right contributions, and all ranks sum them in the same tree;
- transfers pair up, in length and link too, and finish even if no send is buffered;
- nothing is read unwritten or overwritten in flight, and the input stays as it was;
- no rank leaves a barrier before it has heard from all, directly or not.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.collectives import PAIR_COUNTS, REDUCING, Collective
from hccl_mpi.schedule.placement import place
from hccl_mpi.schedule.plan import pack, unpack
from hccl_mpi.schedule.program import Message, Program, Round
from hccl_mpi.schedule.symbolic_memory import CallShape, Sums, SymbolicMemory, Term, rank_list

_BOTH = False, True


def verify(
    schedules: Sequence[ScheduleBuilder],
    strict: bool = False,
    sources: tuple[int, ...] = (),
    chains: bool = False,
) -> int:
    """Checks every lowering of these schedules, one for each rank, or raises an InputError.

    Returns the most scratch chunks that any of the programs needs.
    """
    first = schedules[0]
    shape = CallShape(first.collective, first.size, first.root, first.parts, sources, chains)
    scratch = 0
    for in_place in (True,) if first.collective is Collective.BCAST else _BOTH:
        checked = []
        for streaming, separates_chunks in product({False, first.collective in REDUCING}, _BOTH):
            lowered = [place(each, in_place, streaming, separates_chunks) for each in schedules]
            if lowered not in checked:
                programs = [unpack(pack(program, first.parts)) for program in lowered]
                verify_programs(shape, programs, in_place, strict)
                scratch = max(scratch, *(program.slots for program in programs))
                checked.append(lowered)
    return scratch


def verify_programs(
    shape: CallShape, programs: Sequence[Program], in_place: bool = False, strict: bool = False
) -> None:
    _Job(shape, programs, in_place).run(strict)


class _Sent(NamedTuple):
    message: Message
    terms: list[Term]
    lengths: list[Hashable]
    heard: int


@dataclass
class _Rank:
    memory: SymbolicMemory
    heard: int  # A bit for each rank that is known to have entered the call.
    unfinished_sends: int = 0
    waiting: str = ""


class _Job:
    def __init__(self, shape: CallShape, programs: Sequence[Program], in_place: bool) -> None:
        self.shape = shape
        self.programs = programs
        self.sums = Sums(shape)
        self.ranks = [
            _Rank(SymbolicMemory(self.sums, rank, program.slots, in_place), 1 << rank)
            for rank, program in enumerate(programs)
        ]
        self.channels: defaultdict[tuple[int, int], deque[_Sent]] = defaultdict(deque)
        self.woken = deque(range(shape.size))

    def run(self, strict: bool) -> None:
        running = {rank: self._program(rank) for rank in range(self.shape.size)}
        while self.woken:
            rank = self.woken.popleft()
            if rank in running:
                self.ranks[rank].waiting = next(running[rank], "")
                if not self.ranks[rank].waiting:
                    del running[rank]
        if running:
            stuck = [f"rank {rank} {self.ranks[rank].waiting}" for rank in list(running)[:4]]
            raise InputError(f"deadlock, or transfers that do not pair up: {'; '.join(stuck)}")
        if self.shape.collective is Collective.BARRIER:
            self._check_barrier()
        else:
            self.sums.check_outputs([state.memory.outputs() for state in self.ranks], strict)

    def _program(self, rank: int) -> Iterator[str]:
        """Yields what the rank waits for, each time that it cannot go on."""
        for number, round_ in enumerate(self.programs[rank].rounds):
            try:
                for wait in self._round(rank, round_):
                    yield f"waits in round {number} {wait}"
            except InputError as problem:
                raise InputError(f"rank {rank}, round {number}: {problem}") from None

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
        if message.peer == rank or not 0 <= message.peer < self.shape.size:
            raise InputError(f"names peer {message.peer}")
        if self.shape.collective in PAIR_COUNTS and len(message.places) > 1:
            raise InputError("joins blocks in one message, but each must travel whole and alone")
        return message

    def _deliver(self, state: _Rank, message: Message, sent: _Sent) -> None:
        if message.p2p_only != sent.message.p2p_only:
            raise InputError(f"disagrees with rank {message.peer} on p2p_only")
        if sent.lengths != [state.memory.length(where) for where in message.places]:
            raise InputError(
                f"expects chunks {[where.chunk for where in message.places]} from rank "
                f"{message.peer}, which sends {[where.chunk for where in sent.message.places]}: "
                "their lengths can differ"
            )
        state.memory.receive(message.places, sent.terms)
        state.heard |= sent.heard

    def _check_barrier(self) -> None:
        everyone = (1 << self.shape.size) - 1
        for rank, state in enumerate(self.ranks):
            if state.heard != everyone:
                absent = rank_list(everyone & ~state.heard)
                raise InputError(f"rank {rank} can leave the barrier before {absent} came")
