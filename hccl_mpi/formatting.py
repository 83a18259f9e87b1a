"""Ranks, counts and sizes, as every message and drawing shows them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")

MOST_VALUES = 8
MOST_RUNS = 32


def format_ranks(ranks: Iterable[int], most_runs: int = MOST_RUNS) -> str:
    """As in "rank 3" or "ranks 0-2, 5". A longer list of runs loses its middle."""
    ordered, runs = sorted(ranks), []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in pairs)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    if len(runs) > most_runs:
        runs[most_runs // 2 - 1 : -1] = ["..."]
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(runs)}"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_bytes(nbytes: float) -> str:
    units = ("B", "KiB", "MiB", "GiB", "TiB")
    power = min(max(int(nbytes).bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{nbytes / 1024**power:.4g} {units[power]}"


def printable(text: str) -> str:
    """Names from the user's program must not steer the terminal, or start a line of their own."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def ranks_by_value(values: Mapping[int, T]) -> dict[T, list[int]]:
    groups = defaultdict(list)
    for rank in sorted(values):
        groups[values[rank]].append(rank)
    return groups


def contrast(name: str, values: Mapping[int, object]) -> list[str]:
    """As in ["count: 1000 on ranks 0-2, 998 on rank 3"]; empty if all values are the same."""
    sides = [f"{value} on {format_ranks(ranks)}" for value, ranks in ranks_by_value(values).items()]
    if len(sides) > MOST_VALUES:
        sides[MOST_VALUES:] = [f"and {len(sides) - MOST_VALUES} more"]
    return [f"{name}: {', '.join(sides)}"] if len(sides) > 1 else []
