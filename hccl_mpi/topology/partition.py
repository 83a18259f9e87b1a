"""A division of the ranks into groups: hosts, dies or pods."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import Final, cast

Ranks = tuple[int, ...]


class Partition:
    """Groups are numbered in the order of their lowest ranks, and list their ranks ascending."""

    def __init__(self, group_of: tuple[int, ...], labels: tuple[Hashable, ...]) -> None:
        self.group_of: Final = group_of
        self.labels: Final = labels

    @classmethod
    def by_label(cls, label_per_rank: Iterable[Hashable]) -> "Partition":
        each = list(label_per_rank)
        numbers = dict(zip(dict.fromkeys(each), count()))
        return cls(tuple(map(numbers.__getitem__, each)), tuple(numbers))

    @classmethod
    def whole(cls, size: int) -> "Partition":
        return cls((0,) * size, (None,))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Partition):
            return NotImplemented
        return (self.group_of, self.labels) == (other.group_of, other.labels)

    def __hash__(self) -> int:
        return hash((self.group_of, self.labels))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def groups(self) -> tuple[Ranks, ...]:
        if len(self) == 1:
            return (tuple(range(len(self.group_of))),)
        members: list[list[int]] = [[] for _ in self.labels]
        for rank, group in enumerate(self.group_of):
            members[group].append(rank)
        return tuple(map(tuple, members))

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.groups))

    @cached_property
    def is_even(self) -> bool:
        return len(set(self.sizes)) == 1

    def group_with(self, rank: int) -> Ranks:
        return self.groups[self.group_of[rank]]

    def label_of(self, rank: int) -> Hashable:
        return self.labels[self.group_of[rank]]

    def subset(self, ranks: Sequence[int]) -> "Partition":
        if len(self) == 1:
            return Partition((0,) * len(ranks), self.labels)
        by_number = Partition.by_label(map(self.group_of.__getitem__, ranks))
        numbers = cast(tuple[int, ...], by_number.labels)
        return Partition(by_number.group_of, tuple(map(self.labels.__getitem__, numbers)))

    def children(self, inner: "Partition") -> tuple[tuple[int, ...], ...]:
        """For each group, the numbers of the `inner` groups that it contains."""
        if len(self) == 1:
            return (tuple(range(len(inner))),)
        found: list[list[int]] = [[] for _ in self.labels]
        for number, ranks in enumerate(inner.groups):
            found[self.group_of[ranks[0]]].append(number)
        return tuple(map(tuple, found))

    def first_split(self, inner: "Partition") -> tuple[int, int] | None:
        """Two ranks that share an `inner` group but none of these, if there are any."""
        for ranks in inner.groups:
            for rank in ranks:
                if self.group_of[rank] != self.group_of[ranks[0]]:
                    return ranks[0], rank
        return None
