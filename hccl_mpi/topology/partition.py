"""A division of the ranks into groups: hosts, dies or pods."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

Ranks = tuple[int, ...]


@dataclass(frozen=True)
class Partition:
    """Groups are numbered in the order of their lowest ranks, and list their ranks ascending."""

    group_of: tuple[int, ...]
    labels: tuple[Hashable, ...]

    @classmethod
    def by_label(cls, label_per_rank: Iterable[Hashable]) -> "Partition":
        numbers: dict[Hashable, int] = {}
        group_of = tuple([numbers.setdefault(label, len(numbers)) for label in label_per_rank])
        return cls(group_of, tuple(numbers))

    @classmethod
    def whole(cls, size: int) -> "Partition":
        return cls((0,) * size, (None,))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def groups(self) -> tuple[Ranks, ...]:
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
        return Partition.by_label(map(self.label_of, ranks))

    def children(self, inner: "Partition") -> tuple[tuple[int, ...], ...]:
        """For each group, the numbers of the `inner` groups that it contains."""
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
