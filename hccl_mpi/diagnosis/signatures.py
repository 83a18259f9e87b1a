"""Calls and ranks, as messages name them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from hccl_mpi.elements import OP_NAMES, element_name
from hccl_mpi.schedule.collectives import CALL_KINDS, PAIR_COUNTS, ROOTED, CallKind, Collective

T = TypeVar("T")

MOST_VALUES = 8
MOST_STRETCHES = 32
_UNCOUNTED = PAIR_COUNTS | {Collective.BARRIER}

# By the number that a user's operator has in place of a root: see operators.py.
operator_names: dict[int, str] = {}


class Signature(NamedTuple):
    """`hccl_signature` of csrc/core/hccl.h."""

    collective: CallKind
    elements: int = 0
    dtype: int = 0
    op: int = len(OP_NAMES)
    root: int = 0
    output_dtype: int = 0

    @classmethod
    def of(cls, raw: Any) -> "Signature":
        return cls(
            CALL_KINDS[raw.collective], raw.count, raw.dtype, raw.op, raw.root, raw.output_dtype
        )

    @property
    def name(self) -> str:
        if self.collective is Collective.SCAN and self.root:
            return operator_names.get(self.root, f"unknown operator {self.root}")
        return self.collective.method

    def fields(self) -> dict[str, str]:
        """Those that ranks must agree on, where they apply."""
        fields = {}
        if isinstance(self.collective, Collective) and self.collective not in _UNCOUNTED:
            fields["count"] = str(self.elements)
        if self.elements:
            fields["dtype"] = element_name(self.dtype)
        if self.op < len(OP_NAMES):
            fields["op"] = OP_NAMES[self.op]
        if self.collective in ROOTED:
            fields["root"] = str(self.root)
        return fields

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={value}" for name, value in self.fields().items())
        return f"{self.name}({listed})"


def ranks_by_value(values: Mapping[int, T]) -> dict[T, list[int]]:
    groups = defaultdict(list)
    for rank in sorted(values):
        groups[values[rank]].append(rank)
    return groups


def name_ranks(ranks: Iterable[int]) -> str:
    """As in "rank 3" or "ranks 0-2, 5"."""
    ordered = sorted(ranks)
    stretches = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in pairs)
        stretches.append(f"{first}-{rest[-1]}" if rest else str(first))
    if len(stretches) > MOST_STRETCHES:
        stretches[MOST_STRETCHES:] = [f"... ({len(ordered)} in all)"]
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(stretches)}"


def contrast(name: str, values: Mapping[int, object]) -> list[str]:
    """As in ["count: 1000 on ranks 0-2, 998 on rank 3"]; empty if all values are the same."""
    sides = [f"{value} on {name_ranks(ranks)}" for value, ranks in ranks_by_value(values).items()]
    if len(sides) > MOST_VALUES:
        sides[MOST_VALUES:] = [f"and {len(sides) - MOST_VALUES} more"]
    return [f"{name}: {', '.join(sides)}"] if len(sides) > 1 else []
