"""Calls and plans, as messages and traces name them."""

import zlib
from typing import Any

from hccl_mpi.native.elements import NO_OP, OP_NAMES, element_name
from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.collectives import (
    CALL_KINDS,
    PAIR_COUNTS,
    ROOTED,
    CallKind,
    Collective,
    UserDefined,
)

_UNCOUNTED = PAIR_COUNTS | {Collective.BARRIER}

# By the number that a user's operator has in place of a root.
operator_names: dict[int, str] = {}

# The executor, the algorithm by level and the link, by the number that a plan carries.
labels: dict[int, tuple[str, tuple[str, ...], str]] = {}


class Signature(NamedTuple):
    """`hccl_signature` of csrc/plan/signature.h."""

    collective: CallKind
    elements: int = 0
    dtype: int = 0
    op: int = NO_OP
    root: int = 0
    output_dtype: int = 0

    @classmethod
    def of(cls, raw: Any) -> "Signature":
        return cls(
            CALL_KINDS[raw.collective], raw.count, raw.dtype, raw.op, raw.root, raw.output_dtype
        )

    @property
    def name(self) -> str:
        if self.collective is UserDefined.OPERATOR:
            return operator_names.get(self.root, f"unknown operator {self.root}")
        return self.collective.method

    def fields(self) -> dict[str, str]:
        """Those that ranks must agree on, where they apply."""
        fields = {}
        if (
            isinstance(self.collective, Collective | UserDefined)
            and self.collective not in _UNCOUNTED
        ):
            fields["count"] = str(self.elements)
        if self.elements:
            fields["dtype"] = element_name(self.dtype)
        if self.op in OP_NAMES:
            fields["op"] = OP_NAMES[self.op]
        if self.collective in ROOTED:
            fields["root"] = str(self.root)
        return fields

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={value}" for name, value in self.fields().items())
        return f"{self.name}({listed})"


def label_of(executor: str, levels: tuple[str, ...], link: str) -> int:
    """It is a hash, so that one from a planner in another process never names another decision."""
    label = executor, levels, str(link)
    labels[number := zlib.crc32(repr(label).encode()) >> 1] = label
    return number
