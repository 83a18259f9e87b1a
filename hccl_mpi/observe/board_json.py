"""Reads the values that csrc/observe/json.c writes."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

Runs = tuple[tuple[int, int, int], ...]


def read_json(text: bytes) -> Any:
    return json.loads(text.decode(errors="surrogateescape"))


def ranks_in(runs: Iterable[Sequence[int]] | None) -> frozenset[int] | None:
    return None if runs is None else _expand(tuple(map(tuple, runs)))


@lru_cache(maxsize=256)  # Thousands of ranks may list the same ones.
def _expand(runs: Runs) -> frozenset[int]:
    return frozenset(first + n * stride for first, count, stride in runs for n in range(count))
