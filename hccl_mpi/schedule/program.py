"""A schedule whose values have places: the form that is verified, costed and run.

The slice loop runs each round in this order:

1. post the receives and the sends;
2. run the `early` copies;
3. wait for the receives;
4. run the `folds`, then give lent messages back;
5. wait for the sends. A send may stay incomplete until its receiver has finished step 4.
"""

from enum import IntEnum
from typing import NamedTuple


class Space(IntEnum):
    """In the order of `hccl_space` in csrc/core/hccl.h."""

    INPUT = 0
    OUTPUT = 1
    SCRATCH = 2
    # A scratch slot that a link may leave empty, lending the sender's memory for this round.
    BORROWED = 3


class Place(NamedTuple):
    """Where a chunk lies. In place, INPUT and OUTPUT with the same chunk are the same memory."""

    space: Space
    chunk: int
    slot: int = 0  # Of SCRATCH and BORROWED, which share their numbers.


class Message(NamedTuple):
    peer: int
    places: list[Place]
    p2p_only: bool = False


class Fold(NamedTuple):
    """A reduction from the left or, with one source, a copy."""

    result: Place
    sources: list[Place]


class Round(NamedTuple):
    receives: list[Message]
    sends: list[Message]
    early: list[Fold]
    folds: list[Fold]


class Program(NamedTuple):
    rounds: list[Round]
    slots: int

    @property
    def packing_slots(self) -> int:
        """Room to gather messages of several chunks that do not lie side by side."""
        return max(
            (
                sum(len(m.places) for m in round_.receives + round_.sends if len(m.places) > 1)
                for round_ in self.rounds
            ),
            default=0,
        )

    @property
    def scratch_chunks(self) -> int:
        return self.slots + self.packing_slots
