"""Pauses Python's search for reference cycles, whose cost grows with the objects that are alive."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """For work that is timed, or that makes many objects and next to no cycles, as imports do."""
    was_collecting = gc.isenabled()
    if was_collecting:  # Else another thread may be about to turn it on again.
        gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
