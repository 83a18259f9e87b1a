"""What only Python can tell about this rank. The monitor puts it on the rank's board."""

import signal
import sys
import threading
from types import FrameType
from typing import Any

from hccl_mpi.native import entry
from hccl_mpi.runtime import gpus, interposition

DEEPEST_STACK = 64
_CALLED_FROM_C = "callbacks_from_c.py"


def take_notes(with_stats: bool, with_own_thread: bool = False) -> dict[str, Any]:
    frames = sys._current_frames()
    threads = {each.ident: each for each in threading.enumerate()}
    if not with_own_thread:
        del frames[threading.get_ident()]
    stacks = [(ident, _stack(frame)) for ident, frame in frames.items()]
    stacks.sort(key=lambda each: each[0] != threading.main_thread().ident)
    programs = [
        each for each in stacks if not getattr(threads.get(each[0]), "name", "").startswith("hccl-")
    ]
    are_known = all(ident in threads or not stack for ident, stack in programs)
    return {
        "stacks": programs,
        "python_threads": [each.native_id for each in threads.values()] if are_known else None,
        "harmless_threads": [each.native_id for each in threads.values() if _is_harmless(each)],
        "thread_for_signals": threading.main_thread().native_id if _handles_signals() else None,
        "compiled_code_uses_mpi": interposition.compiled_code_uses_mpi(),
        **(_counts() if with_stats else {"gpus": None, "stats": None}),
    }


def _counts() -> dict[str, Any]:
    from hccl_mpi.observe.stats import retired, stats_of

    stats = sum(map(stats_of, entry.sessions()), retired())
    return {"gpus": gpus.describe_use(stats), "stats": vars(stats)}


def _is_harmless(thread: threading.Thread) -> bool:
    """Any program with a progress bar has tqdm's, which wakes now and then."""
    return type(thread).__module__.startswith("tqdm.")


def _handles_signals() -> bool:
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(callable(each) and each is not signal.default_int_handler for each in handlers)


def _stack(frame: FrameType | None) -> list[tuple[str, int, str]]:
    """The innermost frame first, less whatever a wait of ours is running just now."""
    frames: list[tuple[str, int, str]] = []
    while frame:
        code = frame.f_code
        frames.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        if code.co_filename.endswith(_CALLED_FROM_C):
            frames.clear()
        frame = frame.f_back
    half = DEEPEST_STACK // 2
    return frames if len(frames) <= DEEPEST_STACK else frames[:half] + frames[-half:]
