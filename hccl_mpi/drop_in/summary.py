"""The summary at exit. Each rank knows only its own calls, since exit is no time to communicate."""

import atexit
import os
import sys
from contextlib import suppress
from functools import cache

from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.observe.stats import Stats, retired
from hccl_mpi.runtime import interposition
from hccl_mpi.runtime.fabric import Fabric, fabrics

_on_all_ranks: bool | None = None
_RANKS_PID = os.getpid()


def print_at_exit(on_all_ranks: bool) -> None:
    global _on_all_ranks
    if _on_all_ranks is None:
        lib.hccl_start_profiler(ffi.NULL, 0)
        atexit.register(print_now)
    _on_all_ranks = on_all_ranks


@cache
def print_now() -> None:
    """If one was asked for. Under `hccl-mpi run`, MPI_Finalize calls it."""
    if _on_all_ranks is None or not fabrics or os.getpid() != _RANKS_PID:
        return
    world = max(fabrics, key=lambda fabric: fabric.topology.size)  # MPI may have ended by now.
    if _on_all_ranks or world.rank == 0:
        live = [session.stats() for session in entry.sessions()]
        heading = f"hccl_mpi summary of rank {world.rank} of {world.topology.size}"
        with suppress(AttributeError, OSError):  # The stream may be closed.
            sys.stderr.write(f"{heading}\n{describe(sum(live, retired()))}{_note_on(world)}")
            sys.stderr.flush()


def _note_on(world: Fabric) -> str:
    if world.interposes or not (interposition.address or interposition.why_not):
        return ""
    why = interposition.why_not or "another rank does not take them"
    return f"  Calls of compiled code stay with MPI and are not counted, because {why}\n"


def describe(stats: Stats) -> str:
    lines = [f"  {'ran here':<22}{'calls':>12}{'bytes':>18}{'seconds':>12}"]
    by_time = sorted(stats.by_collective.items(), key=lambda item: -item[1].seconds)
    for name, (calls, nbytes, seconds) in by_time:
        lines.append(f"  {name:<22}{calls:>12}{nbytes:>18}{seconds:>12.6f}")
    handed_over = sum(stats.handed_to_mpi.values())
    lines.append(f"  {stats.calls} calls ran here and {handed_over} went to MPI")
    lines += [f"  to MPI: {calls} for {why}" for why, calls in sorted(stats.handed_to_mpi.items())]
    return "".join(f"{line}\n" for line in lines)
