"""Packs one rank's schedule into the block of numbers that csrc/core/api.h calls a plan."""

from array import array
from collections import Counter

from hccl_mpi._native import ffi, lib
from hccl_mpi.executors import Decision, Link
from hccl_mpi.schedule.placement import place
from hccl_mpi.schedule.program import Fold, Message, Place, Round, Space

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
    tables = _Tables(decision.parts, program.slots)
    separate = decision.separates_chunks
    for round_ in program.rounds:
        tables.add_round(_one_chunk_to_a_message(round_) if separate else round_)
    header = {
        "slice_bytes": decision.slice_bytes,
        "label": label,
        "link": _LINKS[decision.link],
        "streaming": streaming,
        "parts": decision.parts,
        "lanes": decision.lanes,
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
        for message in receives:
            lent = message.places[0].space is Space.LENT
            self._add_message(message, 0, lent and arrivals[message.peer] <= lib.HCCL_QUEUE_DEPTH)
        firsts: dict[tuple[Place, ...], int] = {}
        for index, message in enumerate(sends):
            self._add_message(message, firsts.setdefault(tuple(message.places), index), False)
        for fold in early + folds:
            self._add_fold(fold)

    def _add_message(self, message: Message, same_as: int, may_borrow: bool) -> None:
        count = len(message.places)
        self.messages.extend((message.peer, self.place_count, count, self.next_packing_slot))
        self.messages.extend((same_as, message.p2p_only, may_borrow))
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
