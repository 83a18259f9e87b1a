"""The suite's rows, and the choice among them."""

from typing import NamedTuple

from hccl_mpi.bench.patterns import (
    communicators,
    datatypes,
    halos,
    irregular,
    messages,
    objects,
    reductions,
    requests,
    transposes,
)
from hccl_mpi.bench.patterns.snippet import Pattern
from hccl_mpi.result_codes import InputError

_FAMILIES = (
    *(transposes, datatypes, halos, reductions, communicators),
    *(messages, requests, irregular, objects),
)


class CatalogEntry(NamedTuple):
    pattern: Pattern
    variant: str
    scale: int = 0

    @property
    def name(self) -> str:
        return f"{self.pattern.call} {self.variant}"


def _entries(pattern: Pattern) -> list[CatalogEntry]:
    if not pattern.scales:
        return [CatalogEntry(pattern, pattern.subject)]
    sizes = zip(("small", "large"), pattern.scales, strict=True)
    return [CatalogEntry(pattern, f"{pattern.subject}, {size}", scale) for size, scale in sizes]


def choose(ranks: int, only: str | None = None) -> list[CatalogEntry]:
    """`only` is a comma list of phrases. A row's name must contain all words of one of them."""
    patterns = [each for family in _FAMILIES for each in family.PATTERNS]
    entries = [e for each in patterns if each.fewest_ranks <= ranks for e in _entries(each)]
    if only is None:
        return entries
    chosen: set[CatalogEntry] = set()
    for phrase in only.split(","):
        words = phrase.lower().split()
        found = {each for each in entries if all(word in each.name.lower() for word in words)}
        if not (words and found):
            names = "; ".join(
                dict.fromkeys(f"{e.pattern.call} {e.pattern.subject}" for e in entries)
            )
            raise InputError(f"--only has {phrase!r}, expected words from one of: {names}")
        chosen |= found
    return [each for each in entries if each in chosen]
