"""The ranks that run one algorithm together, and the cutting of data among them."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import TypeVar

from hccl_mpi.schedule.builder import Data, ScheduleBuilder, Shape

T = TypeVar("T")


class Group:
    """A schedule seen from within `ranks`. Members are named by index, modulo the size."""

    def __init__(
        self, schedule: ScheduleBuilder, ranks: Sequence[int], p2p_only: bool = False
    ) -> None:
        self.schedule = schedule
        self.ranks = ranks
        self.size = len(ranks)
        self.me = ranks.index(schedule.rank)
        self.p2p_only = p2p_only
        self.reduce = schedule.reduce

    def subgroup(self, members: Iterable[int]) -> "Group":
        return Group(self.schedule, [self.ranks[member] for member in members], self.p2p_only)

    def others(self) -> list[int]:
        """Starts after this member, so that not everyone turns to the same peer first."""
        return [*range(self.me + 1, self.size), *range(self.me)]

    def exchange(
        self, send: Iterable[tuple[int, Data]] = (), receive: Iterable[tuple[int, Shape]] = ()
    ) -> list[Data]:
        return self.schedule.exchange(
            [(self.ranks[member % self.size], data) for member, data in send],
            [(self.ranks[member % self.size], like) for member, like in receive],
            p2p_only=self.p2p_only,
        )

    def send(self, member: int, data: Data) -> None:
        self.exchange(send=[(member, data)])

    def receive(self, member: int, like: Shape) -> Data:
        return self.exchange(receive=[(member, like)])[0]

    def fold(self, copies: Sequence[Data]) -> Data:
        """Reduces one copy per member in a single pass, in the order of the members' ranks."""
        members = sorted(range(self.size), key=self.ranks.__getitem__)
        return self.reduce(*(copies[member] for member in members))


def join(slices: Iterable[Sequence[T]]) -> list[T]:
    return list(chain.from_iterable(slices))


def split(whole: Sequence[T], count: int) -> list[list[T]]:
    """Cuts `whole` into `count` runs, as even as can be."""
    length = len(whole)
    return [list(whole[length * i // count : length * (i + 1) // count]) for i in range(count)]


def split_like(whole: Iterable[T], shapes: Iterable[Sequence[object]]) -> list[list[T]]:
    """Undoes `join`."""
    rest = iter(whole)
    return [list(islice(rest, len(like))) for like in shapes]


def doublings(size: int) -> list[int]:
    """1, 2, 4, ... below `size`."""
    return [1 << k for k in range((size - 1).bit_length())]


def power_of_two_within(size: int) -> int:
    return 1 << (size.bit_length() - 1)
