"""Gives each value of a schedule a place, so that little is copied and nothing live is lost.

A value goes straight to the output if that memory is free, and else to a scratch slot. Nothing
is written while it is being sent, so in-place calls need no wait that the schedule lacks.
"""

import heapq
from collections import defaultdict
from functools import partial
from itertools import repeat

from hccl_mpi.schedule.builder import Reduction, ScheduleBuilder, Transfer, Value, shape
from hccl_mpi.schedule.program import Fold, Message, Place, Program, Round, Space

_place = partial(tuple.__new__, Place)  # Several times as fast as the constructor.


def place(
    schedule: ScheduleBuilder,
    in_place: bool = False,
    streaming: bool = False,
    separates_chunks: bool = False,
) -> Program:
    """With `streaming` the output bypasses the cache, so sums that are read again avoid it."""
    program = _Placer(schedule, in_place, streaming).run()
    if separates_chunks:
        for messages in (each for r in program.rounds for each in (r.receives, r.sends)):
            messages[:] = [each._replace(places=[at]) for each in messages for at in each.places]
    return program


def with_late_copies(program: Program) -> Program:
    """Each round copies only once its messages have come. No receive touches what it copies."""
    rounds = [each._replace(early=[], folds=each.early + each.folds) for each in program.rounds]
    return program._replace(rounds=rounds)


class _Placer:
    def __init__(self, schedule: ScheduleBuilder, in_place: bool, streaming: bool) -> None:
        self.schedule = schedule
        self.streaming = streaming
        self.occupants = schedule.inputs if in_place else {}
        self.homes = {value: chunk for chunk, value in schedule.outputs.items()}
        self.places = {value: Place(Space.INPUT, chunk) for chunk, value in schedule.inputs.items()}
        self.slots = 0
        self.free_slots: list[int] = []
        self.expiring: defaultdict[int, list[int]] = defaultdict(list)
        self.copies: defaultdict[int, list[Fold]] = defaultdict(list)
        self.last_round: dict[Value, int] = {}
        # The reduction that reads a value last, unless a send of that round reads it too.
        self.last_reader: dict[Value, Reduction | None] = {}
        for number, exchange in enumerate(schedule.exchanges):
            for reduction in exchange.reductions:
                for value in reduction.sources:
                    self.last_round[value], self.last_reader[value] = number, reduction
            for transfer in exchange.sends:
                for value in transfer.data:
                    self.last_round[value], self.last_reader[value] = number, None

    def run(self) -> Program:
        for chunk, value in self.schedule.outputs.items():
            if value in self.places and self.occupants.get(chunk) != value:
                self._copy_out(self.places[value], chunk, 0)
        rounds = []
        for number, exchange in enumerate(self.schedule.exchanges):
            receives = [self._receive(transfer, number) for transfer in exchange.receives]
            sends = [self._message(transfer) for transfer in exchange.sends]
            folds = [self._fold(reduction, number) for reduction in exchange.reductions]
            rounds.append(Round(receives, sends, self.copies.pop(number, []), folds))
            for slot in self.expiring.pop(number, []):
                heapq.heappush(self.free_slots, slot)
        rounds.append(Round([], [], self.copies.pop(len(rounds), []), []))
        return Program([round_ for round_ in rounds if any(round_)], self.slots)

    def _message(self, transfer: Transfer) -> Message:
        places = [self.places[value] for value in transfer.data]
        return Message(transfer.peer, places, transfer.p2p_only)

    def _receive(self, transfer: Transfer, number: int) -> Message:
        data, last_round = transfer.data, self.last_round
        if self.homes.keys().isdisjoint(data) and {*map(last_round.get, data)} <= {number, None}:
            slots = self._take_slots(len(data))
            self.expiring[number] += slots
            places = list(
                map(_place, zip(repeat(Space.BORROWED), shape(data), slots, strict=False))
            )
            self.places.update(zip(data, places, strict=True))
            return Message(transfer.peer, places, transfer.p2p_only)
        for value in data:
            home = self.homes.get(value)
            if home is not None and self._free_from(home) <= number:
                self.places[value] = _place((Space.OUTPUT, home, 0))
            else:
                self._to_scratch(value, number)
        return self._message(transfer)

    def _fold(self, reduction: Reduction, number: int) -> Fold:
        value = reduction.result
        home = self.homes.get(value)
        stays_hot = self.streaming and value in self.last_round
        if home is not None and not stays_hot and self._may_overwrite(home, reduction, number):
            self.places[value] = Place(Space.OUTPUT, home)
        else:
            self._to_scratch(value, number)
        return Fold(self.places[value], [self.places[source] for source in reduction.sources])

    def _free_from(self, chunk: int) -> int:
        """The first round in which nothing needs what the output chunk held before the call."""
        occupant = self.occupants.get(chunk)
        return 0 if occupant is None else self.last_round.get(occupant, -1) + 1

    def _may_overwrite(self, chunk: int, reduction: Reduction, number: int) -> bool:
        if self._free_from(chunk) <= number:
            return True
        return self.last_reader[self.occupants[chunk]] is reduction

    def _take_slots(self, count: int) -> list[int]:
        """The lowest that are free, so that the chunks of a message tend to lie side by side."""
        reused = [heapq.heappop(self.free_slots) for _ in range(min(count, len(self.free_slots)))]
        first, self.slots = self.slots, self.slots + count - len(reused)
        return [*reused, *range(first, self.slots)]

    def _to_scratch(self, value: Value, number: int) -> None:
        if not self.free_slots:
            self.free_slots.append(self.slots)
            self.slots += 1
        slot = heapq.heappop(self.free_slots)
        self.places[value] = _place((Space.SCRATCH, value.chunk, slot))
        last = self.last_round.get(value, number)
        if value in self.homes:
            last = max(last, self._copy_out(self.places[value], self.homes[value], number))
        self.expiring[last].append(slot)

    def _copy_out(self, source: Place, chunk: int, made_in: int) -> int:
        """Plans the copy for the first round that allows it, and returns that round."""
        number = max(made_in + 1, self._free_from(chunk))
        self.copies[number].append(Fold(Place(Space.OUTPUT, chunk), [source]))
        return number
