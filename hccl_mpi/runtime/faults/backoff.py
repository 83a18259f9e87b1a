"""Ranks that all asked everyone at once would send size² messages."""

import math

SECONDS_PER_DOUBLING = 0.04


def backoff(rank: int, size: int) -> float:
    """With these delays the number of askers doubles step by step, in whichever part of the ranks
    the trouble shows."""
    scattered = rank * (math.sqrt(5) - 1) / 2 % 1
    return SECONDS_PER_DOUBLING * math.log2(1 + scattered * (size - 1))
