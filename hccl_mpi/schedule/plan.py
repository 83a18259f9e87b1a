"""A plan: one rank's program as the block of integers that C runs. See csrc/plan/plan.h."""

from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.program import Fold, LinkKind, Message, Place, Program, Round, Space

_SPACES = {int(space): space for space in Space}
LINK_CODES = {
    LinkKind.p2p: lib.HCCL_P2P,
    LinkKind.shared_memory: lib.HCCL_SHARED_MEMORY,
    LinkKind.single_copy: lib.HCCL_SINGLE_COPY,
}


def pack(
    program: Program,
    parts: int = 1,
    link: LinkKind = LinkKind.p2p,
    slice_bytes: int = 0,
    lanes: int = 1,
    label: int = 0,
    streaming: bool = False,
    races_links: bool = False,
    unsliced_past: int = 0,
) -> bytes:
    tables = _Tables(parts, program.slots)
    for round_ in program.rounds:
        tables.add_round(round_)
    header = {
        "slice_bytes": slice_bytes,
        "unsliced_past": unsliced_past,
        "label": label,
        "link": LINK_CODES[link],
        "streaming": streaming,
        "races_links": races_links,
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
            borrowed = message.places[0].space is Space.BORROWED
            may_borrow = borrowed and arrivals[message.peer] <= lib.HCCL_QUEUE_DEPTH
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


def unpack(plan: bytes) -> Program:
    """Reads a plan as C does, for the verifier. It checks what only `pack` knows of."""
    header = ffi.from_buffer("hccl_plan *", plan)
    rounds = ffi.cast("hccl_round *", header + 1)
    messages = ffi.cast("hccl_message *", rounds + header.round_count)
    folds = ffi.cast("hccl_fold *", messages + header.message_count)
    start = ffi.cast("char *", folds + header.fold_count) - ffi.cast("char *", header)
    numbers = [iter(array("i", plan[start:]))] * 4
    places = [
        Place(_SPACES[space], block * header.parts + part, slot)
        for space, block, part, slot in zip(*numbers, strict=True)
    ]
    scratch = max((each.slot + 1 for each in places if each.space >= Space.SCRATCH), default=0)
    program = Program([], header.slots)
    for round_ in rounds[0 : header.round_count]:
        rows = [*(messages + round_.first_message)[0 : round_.receive_count + round_.send_count]]
        found = [
            Message(
                row.peer,
                places[row.first_place : row.first_place + row.place_count],
                bool(row.p2p_only),
            )
            for row in rows
        ]
        _check_messages(rows, found, round_.receive_count, range(scratch, header.slots))
        steps = [
            Fold(
                places[row.first_place], places[(at := row.first_place + 1) : at + row.source_count]
            )
            for row in (folds + round_.first_fold)[0 : round_.early_count + round_.fold_count]
        ]
        receives, sends = found[: round_.receive_count], found[round_.receive_count :]
        early, late = steps[: round_.early_count], steps[round_.early_count :]
        program.rounds.append(Round(receives, sends, early, late))
    return program


def _check_messages(rows: list[Any], messages: list[Message], receives: int, free: range) -> None:
    latest: dict[tuple[int, bool], int] = {}
    for index, (row, message) in enumerate(zip(rows, messages, strict=True)):
        sending = index >= receives
        if row.previous != latest.get((row.peer, sending), -1):
            raise InputError(f"a message for rank {row.peer} may overtake an earlier one")
        latest[row.peer, sending] = index
        if sending and messages[receives + row.same_as].places != message.places:
            raise InputError(f"a send to rank {row.peer} shares its staging with other data")
        if row.may_borrow and any(each.space is not Space.BORROWED for each in message.places):
            raise InputError(f"a message from rank {row.peer} is borrowed, but is needed later")
        if row.place_count > 1:
            if not free.start <= row.packing_slot <= free.stop - row.place_count:
                raise InputError(f"a message for rank {row.peer} is packed over other data")
            free = range(row.packing_slot + row.place_count, free.stop)
