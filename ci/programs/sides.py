"""The two sides of a comparison, and what a program gives to be compared."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi import Comm
from hccl_mpi.native import lib

PLAIN, OURS = 0, 1
WORLDS = MPI.COMM_WORLD, Comm(MPI.COMM_WORLD)


class Case(NamedTuple):
    """Only `step` is timed. It and `enter` take the side."""

    name: str
    step: Callable[[int], Any]
    values: Callable[[Any], Any]  # From what a step returns, the numbers to compare.
    enter: Callable[[int], None] = lambda side: None  # Runs before each series of steps.


def turn_to(side: int, case: Case) -> None:
    """Collective. On the plain side, messages too go straight to MPI."""
    lib.hccl_observe_calls(side == OURS)
    case.enter(side)
