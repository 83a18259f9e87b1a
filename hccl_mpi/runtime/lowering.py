"""Packs one rank's schedule into the block of numbers that csrc/core/hccl.h calls a plan."""

from array import array
from collections import Counter
from collections.abc import Iterator

from hccl_mpi._native import ffi, lib
from hccl_mpi.executors import Decision, Link
from hccl_mpi.schedule.placement import place
from hccl_mpi.schedule.program import Fold, Message, Place, Program, Round, Space

# Larger outputs would only push the inputs out of the cache, so they are written past it.
STREAMING_BYTES = 8 << 20

_LINKS = {
    Link.p2p: lib.HCCL_P2P,
    Link.shared_memory: lib.HCCL_SHARED_MEMORY,
    Link.single_copy: lib.HCCL_SINGLE_COPY,
}


def lower(decision: Decision, rank: int, in_place: bool, label: int) -> bytes:
    call = decision.call
    streaming = call.nbytes >= STREAMING_BYTES and decision.link is not Link.p2p and not in_place
    program = place(decision.schedule(rank), in_place, streaming)
    if decision.separates_chunks:
        program = program._replace(rounds=[*map(_one_chunk_to_a_message, program.rounds)])
    slicing = decision.slice_bytes, decision.lanes
    return pack(program, decision.link, *slicing, label, decision.parts, streaming)


def pack(
    program: Program,
    link: Link,
    slice_bytes: int,
    lanes: int,
    label: int,
    parts: int = 1,
    streaming: bool = False,
) -> bytes:
    tables = _Tables(parts, program.slots)
    for round_ in program.rounds:
        tables.add_round(round_)
    header = {
        "slice_bytes": slice_bytes,
        "label": label,
        "link": _LINKS[link],
        "streaming": streaming,
        "parts": parts,
        "lanes": lanes,
        "slots": tables.slots,
        "round_count": len(program.rounds),
        "message_count": tables.message_count,
        "fold_count": tables.fold_count,
        "widest_round": tables.widest_round,
        "widest_fold": tables.widest_fold,
    }
    sections = tables.rounds, tables.messages, tables.folds, tables.places
    return b"".join([ffi.buffer(ffi.new("hccl_plan *", header)), *sections])


def _one_chunk_to_a_message(round_: Round) -> Round:
    def split(messages: list[Message]) -> list[Message]:
        return [each._replace(places=[chunk]) for each in messages for chunk in each.places]

    return round_._replace(receives=split(round_.receives), sends=split(round_.sends))


def _in_turn(messages: list[Message], first: int) -> Iterator[tuple[Message, tuple[int, int]]]:
    """Each with the number of earlier ones that have the same peer, and the last one's index."""
    earlier: dict[int, tuple[int, int]] = {}
    for index, message in enumerate(messages, first):
        ordinal, _ = turn = earlier.get(message.peer, (0, -1))
        earlier[message.peer] = ordinal + 1, index
        yield message, turn


class _Tables:
    def __init__(self, parts: int, slots: int) -> None:
        self.rounds, self.messages, self.folds, self.places = (array("i") for _ in range(4))
        self.message_count = self.fold_count = self.place_count = 0
        self.widest_round = self.widest_fold = 0
        self.parts = parts
        self.slots = self.first_packing_slot = self.next_packing_slot = slots

    def add_round(self, round_: Round) -> None:
        receives, sends, early, folds = round_
        self.rounds.extend((self.message_count, len(receives), len(sends)))
        self.rounds.extend((self.fold_count, len(early), len(folds)))
        self.widest_round = max(self.widest_round, len(receives) + len(sends))
        self.next_packing_slot = self.first_packing_slot
        # A borrowed message keeps its place in the queue until the round's folds are done.
        arrivals = Counter(message.peer for message in receives)
        for message, turn in _in_turn(receives, 0):
            lent = message.places[0].space is Space.BORROWED
            may_borrow = lent and arrivals[message.peer] <= lib.HCCL_QUEUE_DEPTH
            self._add_message(message, 0, may_borrow, turn)
        firsts: dict[tuple[Place, ...], int] = {}
        for index, (message, turn) in enumerate(_in_turn(sends, len(receives))):
            same_as = firsts.setdefault(tuple(message.places), index)
            self._add_message(message, same_as, False, turn)
        for fold in early + folds:
            self._add_fold(fold)

    def _add_message(
        self, message: Message, same_as: int, may_borrow: bool, turn: tuple[int, int]
    ) -> None:
        count = len(message.places)
        self.messages.extend((message.peer, self.place_count, count, self.next_packing_slot))
        self.messages.extend((same_as, message.p2p_only, may_borrow, *turn))
        self.message_count += 1
        if count > 1:
            self.next_packing_slot += count
            self.slots = max(self.slots, self.next_packing_slot)
        self._add_places(message.places)

    def _add_fold(self, fold: Fold) -> None:
        self.folds.extend((self.place_count, len(fold.sources)))
        self.fold_count += 1
        self.widest_fold = max(self.widest_fold, len(fold.sources))
        self._add_places([fold.result, *fold.sources])

    def _add_places(self, places: list[Place]) -> None:
        self.place_count += len(places)
        parts = self.parts
        numbers: list[int] = []
        for space, chunk, slot in places:
            numbers += space, chunk // parts, chunk % parts, slot
        self.places.fromlist(numbers)
