"""The verifier must reject each kind of broken schedule and program, for the right reason."""

import pytest

from hccl_mpi.native import ffi
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.placement import place
from hccl_mpi.schedule.plan import pack
from hccl_mpi.schedule.program import Fold, Message, Place, Program, Round, Space
from hccl_mpi.schedule.symbolic_memory import CallShape
from hccl_mpi.schedule.verifier import verify, verify_programs


def written(write, collective=C.ALLREDUCE, size=3, parts=1):
    schedules = [ScheduleBuilder(collective, rank, size, 0, parts) for rank in range(size)]
    for schedule in schedules:
        write(schedule)
    return schedules


def copies(s):
    """Every rank's input, by rank."""
    others = [rank for rank in range(s.size) if rank != s.rank]
    arrived = s.exchange([(r, s.input()) for r in others], [(r, s.chunks()) for r in others])
    arrived.insert(s.rank, s.input())
    return arrived


def one_shot(s):
    s.output(s.reduce(*copies(s)))


def forgets_a_rank(s):
    s.output(s.reduce(*copies(s)[:-1]))


def counts_twice(s):
    s.output(s.reduce(*copies(s), s.input()))


def own_first(s):
    each = copies(s)
    s.output(s.reduce(*each[s.rank :], *each[: s.rank]))


def in_two_passes(s):
    a, b, c = copies(s)
    s.output(s.reduce(s.reduce(a, b), c))


def in_reverse(s):
    s.output(s.reduce(*copies(s)[::-1]))


def sends_before_receiving(s):
    s.exchange(send=[((s.rank + 1) % s.size, s.input())])
    s.exchange(receive=[((s.rank - 1) % s.size, s.chunks())])


def sends_to_no_one(s):
    one_shot(s)
    if s.rank == 0:
        s.exchange(send=[(1, s.input())])


def waits_for_no_one(s):
    one_shot(s)
    if s.rank == 0:
        s.exchange(receive=[(1, s.chunks())])


def links_differ(s):
    s.exchange([(1 - s.rank, s.input())], [(1 - s.rank, s.chunks())], p2p_only=s.rank == 0)


def swaps_parts_in_transit(s):
    s.exchange([(1 - s.rank, s.input()[::-1])], [(1 - s.rank, s.chunks())])


def swaps_parts_in_output(s):
    s.output(s.reduce(*copies(s))[::-1])


def adds_other_parts(s):
    s.output(s.reduce(s.input(), copies(s)[1 - s.rank][::-1]))


def hears_one_neighbour(s):
    s.exchange([((s.rank + 1) % s.size, s.input())], [((s.rank - 1) % s.size, s.chunks())])


def names_the_wrong_block(s):
    """Right if all blocks are equally long."""
    peer = 1 - s.rank
    [theirs] = s.exchange([(peer, s.input(peer))], [(peer, s.chunks(peer))])
    s.output(s.reduce(s.input(s.rank), theirs), s.rank)


def relays(s):
    if s.rank == 0:
        s.exchange(send=[(1, s.input(1)), (1, s.input(2))])
        s.output(s.input(0), 0)
    elif s.rank == 1:
        mine, theirs = s.exchange(receive=[(0, s.chunks(1)), (0, s.chunks(2))])
        s.exchange(send=[(2, theirs)])
        s.output(mine, 1)
    else:
        s.output(*s.exchange(receive=[(1, s.chunks(2))]), 2)


@pytest.mark.parametrize(
    ("write", "shape", "complaint"),
    [
        (forgets_a_rank, {}, "holds chunk 0 of ranks 0-1, expected chunk 0 of ranks 0-2"),
        (counts_twice, {}, r"counts rank \d twice"),
        (own_first, {}, "summed in another order than on rank 0"),
        (copies, {}, "output chunk 0 of rank 0 is never written"),
        (sends_before_receiving, {}, "deadlock.*rank 0 waits in round 0 for its sends"),
        (sends_to_no_one, {}, "do not pair up: rank 0 waits .* for its sends"),
        (waits_for_no_one, {}, "do not pair up: rank 0 waits .* to receive from rank 1"),
        (links_differ, {"size": 2}, "p2p_only"),
        (swaps_parts_in_transit, {"size": 2, "parts": 2}, "lengths can differ"),
        (swaps_parts_in_output, {"size": 2, "parts": 2}, "lengths can differ"),
        (adds_other_parts, {"size": 2, "parts": 2}, r"adds chunk \d to chunk \d"),
        (one_shot, {"collective": C.SCAN}, "expected chunk 0 of rank 0$"),
        (hears_one_neighbour, {"collective": C.BARRIER}, "rank 0 can leave .* before rank 1"),
        (names_the_wrong_block, {"collective": C.REDUCE_SCATTER, "size": 2}, "lengths can differ"),
        (relays, {"collective": C.SCATTERV}, "cannot know the length of block 2"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_broken_schedules_are_rejected(write, shape, complaint):
    with pytest.raises(InputError, match=complaint):
        verify(written(write, **shape))


def test_their_sound_relatives_pass():
    assert verify(written(one_shot), strict=True) == 3
    assert verify(written(names_the_wrong_block, C.REDUCE_SCATTER_BLOCK, 2)) == 1
    assert verify(written(relays, C.SCATTER)) == 1
    assert verify(written(hears_one_neighbour, C.BARRIER, 2)) == 1


@pytest.mark.parametrize("write", [in_two_passes, in_reverse])
def test_strict_mode_needs_one_pass_in_rank_order(write):
    verify(written(write))
    with pytest.raises(InputError, match="not summed in one pass in rank order"):
        verify(written(write), strict=True)


def test_a_program_placed_out_of_place_is_rejected_in_place():
    programs = [place(schedule) for schedule in written(one_shot)]
    verify_programs(CallShape(C.ALLREDUCE, 3), programs)
    with pytest.raises(InputError, match="overwrites output chunk 0 while it is in flight"):
        verify_programs(CallShape(C.ALLREDUCE, 3), programs, in_place=True)


IN, OUT = Place(Space.INPUT, 0), Place(Space.OUTPUT, 0)
SLOT, BORROWED = Place(Space.SCRATCH, 0), Place(Space.BORROWED, 0)


@pytest.mark.parametrize(
    ("into", "early", "folds", "later", "complaint"),
    [
        (SLOT, [], [Fold(OUT, [IN, OUT])], [], "reads output chunk 0, which holds nothing"),
        (SLOT, [Fold(OUT, [SLOT])], [], [], "reads scratch slot 0 while a receive writes it"),
        (SLOT, [Fold(SLOT, [IN])], [], [], "overwrites scratch slot 0 while it is in flight"),
        (
            BORROWED,
            [],
            [],
            [Fold(OUT, [IN, BORROWED])],
            "reads scratch slot 0, which holds nothing",
        ),
        (BORROWED, [], [Fold(SLOT, [IN, BORROWED])], [], "the sender's memory"),
        (SLOT, [], [], [Fold(IN, [IN, SLOT])], "writes input chunk 0"),
        (Place(Space.SCRATCH, 0, 1), [], [], [], "scratch slot 1 does not exist"),
        (Place(Space.OUTPUT, 1), [], [], [], "output chunk 1 does not exist"),
    ],
)
def test_misuse_of_memory_is_rejected(into, early, folds, later, complaint):
    def program(peer):
        swap = Round([Message(peer, [into])], [Message(peer, [IN])], early, folds)
        return Program([swap, Round([], [], [], later)], 1)

    with pytest.raises(InputError, match=complaint):
        verify_programs(CallShape(C.ALLREDUCE, 2), [program(1), program(0)])


def sends_all_twice(s):
    """Each of two ranks sends both its chunks together, and then one of them again."""
    own, peer = s.input(), 1 - s.rank
    both, _ = s.exchange([(peer, own), (peer, own[:1])], [(peer, s.chunks()), (peer, [0])])
    s.output(s.reduce(*([own, both] if s.rank == 0 else [both, own])))


@pytest.mark.parametrize(
    ("message", "field", "value", "complaint"),
    [
        (1, "previous", -1, "may overtake an earlier one"),
        (3, "same_as", 0, "shares its staging with other data"),
        (2, "packing_slot", 0, "is packed over other data"),
        (2, "may_borrow", 1, "is borrowed, but is needed later"),
        (0, "peer", 0, "overtake|names peer 0|deadlock"),
    ],
)
def test_a_fault_in_the_packed_plan_is_found(monkeypatch, message, field, value, complaint):
    def faulty_pack(*arguments):
        plan = bytearray(pack(*arguments))
        header = ffi.from_buffer("hccl_plan *", plan)
        rounds = ffi.cast("hccl_round *", header + 1)
        setattr(ffi.cast("hccl_message *", rounds + header.round_count)[message], field, value)
        return bytes(plan)

    schedules = written(sends_all_twice, size=2, parts=2)
    verify(schedules)
    monkeypatch.setattr("hccl_mpi.schedule.verifier.pack", faulty_pack)
    with pytest.raises(InputError, match=complaint):
        verify(schedules)
