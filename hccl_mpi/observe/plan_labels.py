"""A plan carries a number, by which a trace finds the decision behind it."""

import zlib

labels: dict[int, tuple[str, tuple[str, ...], str]] = {}  # Executor, algorithm by level, and link.


def label_of(executor: str, levels: tuple[str, ...], link: str) -> int:
    """It is a hash, so that one from a planner in another process never names another decision."""
    label = executor, levels, str(link)
    labels[number := zlib.crc32(repr(label).encode()) >> 1] = label
    return number
