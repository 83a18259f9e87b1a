"""What a pattern consists of, and the means to write one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import DTypeLike

from hccl_mpi.bench.inputs import Array

Handle = TypeVar("Handle", bound=MPI.Comm | MPI.Datatype | MPI.Op | MPI.Request | MPI.Win)


class Unavailable(Exception):
    """Raised on all ranks if the MPI library cannot run a pattern."""


@dataclass(frozen=True)
class Snippet:
    """One rank's part. All sides share its arrays, so that none has luckier pages."""

    step: Callable[..., Any]  # What is timed. Its result is checked along with the arrays.
    nbytes: int = 0
    sent: Sequence[Array] = ()  # Rewritten before each sample.
    received: Sequence[Array] = ()  # Put back to their first contents before each check.
    expected: Sequence[Array] | None = None  # NumPy's `received`. Without it, MPI's is the truth.
    # Makes the arguments of `step` from a side's communicator, and is not timed.
    setup: Callable[[Any], tuple[Any, ...]] = lambda comm: (comm,)
    turns: Sequence[Any] | Array | None = None  # `step` also gets an iterator over these.
    mpi_step: Callable[..., Any] | None = None  # Where MPI lacks the call that `step` makes.
    # All of a `step` but the Free of the communicator it makes, whose `stats()` would be lost.
    child: Callable[[Any], Any] | None = None


@dataclass
class Position:
    """Where a program runs. It owns the MPI objects that the program makes."""

    rank: int
    size: int
    _handles: list[Any] = field(default_factory=list)

    def keep(self, handle: Handle) -> Handle:
        self._handles.append(handle)
        return handle

    def commit(self, datatype: MPI.Datatype) -> MPI.Datatype:
        return self.keep(datatype.Commit())

    def box(self, base: MPI.Datatype, shape: Sequence[int], part: Sequence[slice]) -> MPI.Datatype:
        """The type of `array[part]`, where `part` has a slice for each axis."""
        spans = [range(length)[each] for length, each in zip(shape, part, strict=True)]
        if not all(spans):  # MPI has no empty subarrays.
            return self.commit(base.Create_contiguous(0))
        lengths, starts = [len(span) for span in spans], [span.start for span in spans]
        return self.commit(base.Create_subarray(shape, lengths, starts))

    def free(self) -> None:
        """Collective."""
        while self._handles:
            self._handles.pop().Free()


class Pattern(NamedTuple):
    call: str
    subject: str
    make: Callable[[Position, int], Snippet]
    scales: tuple[int, int] | None = None  # For `make`: the small row's and the large row's.
    fewest_ranks: int = 1


def values(rank: int, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
    """A rank's data: positive whole numbers, whose sums are exact in any order."""
    random = np.random.default_rng(rank)
    array = random.integers(1, 1 << 12, shape, np.int16).astype(dtype)
    if array.dtype.kind == "c":
        array.imag = random.integers(1, 1 << 12, shape, np.int16)
    return array


def blank(shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
    return np.full(shape, -1, dtype)
