"""Tells the monitor that the thread of `faulthandler_timeout` will never call MPI.

Beside compiled code, any unknown thread that may yet wake up keeps a deadlock from being proved.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

_TASKS = Path("/proc/self/task")
_NAME = "hccl:timeout"  # The monitor passes over threads with our prefix.


def foreign_threads() -> set[str]:
    """Those that are not Python's."""
    with suppress(OSError):
        return set(os.listdir(_TASKS)) - {str(each.native_id) for each in threading.enumerate()}
    return set()


def mark_timeout_thread(earlier: set[str]) -> None:
    """`earlier` is from just before pytest has started it."""
    with suppress(OSError, ValueError):
        (thread,) = foreign_threads() - earlier
        (_TASKS / thread / "comm").write_text(_NAME)
