"""A schedule whose values have places: the form that `plan.py` packs.

The slice loop runs each round in this order:

1. post the receives and the sends;
2. run the `early` copies;
3. wait for the receives;
4. run the `folds`, then give borrowed messages back;
5. wait for the sends. A send may stay incomplete until its receiver has finished step 4.
"""

from enum import IntEnum, StrEnum

from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple


class LinkKind(StrEnum):
    """How the ranks of one host talk. Between hosts it is always point-to-point."""

    p2p = "p2p"
    shared_memory = "shared_memory"
    single_copy = "single_copy"


class Space(IntEnum):
    INPUT = lib.HCCL_INPUT
    OUTPUT = lib.HCCL_OUTPUT
    SCRATCH = lib.HCCL_SCRATCH
    # A scratch slot that may stay empty, while this round's folds read the sender's memory.
    BORROWED = lib.HCCL_BORROWED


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
