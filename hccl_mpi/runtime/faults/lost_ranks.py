"""Notices ranks that are gone, in a job that has no mpirun to end it then.

A rank that exits says farewell (csrc/engine/departure.h). One that is killed is missed in /proc by
the ranks of its host, and by its silence on the others.
"""

import os
import sys
import threading
import time

from hccl_mpi.formatting import format_ranks
from hccl_mpi.native import ffi, lib
from hccl_mpi.runtime import job
from hccl_mpi.runtime.fabric import Fabric
from hccl_mpi.runtime.machine import read_word

# In seconds. A rank's watchdog answers whatever the program is doing, and needs no GIL for it.
SILENCE_MEANS_DEATH = 60.0
LOOKS_IN_SILENCE = 12

is_watching = False
_unanswered: dict[int, int] = {}  # Ranks of other hosts, by the query's serial.
_awaited: set[int] = set()  # Those that a wait has asked after since the last look.


def start_watching(has_other_hosts: bool) -> None:
    global is_watching
    is_watching = True
    if has_other_hosts:
        threading.Thread(target=_watch_for_silence, name="hccl-lookout", daemon=True).start()


def is_lost(fabric: Fabric, rank: int) -> bool:
    if not is_watching:
        return False
    if rank in fabric.place_on_host:
        state = read_word(f"/proc/{fabric.pids[rank]}/stat").rpartition(") ")[2]
        return state.startswith("Z") or not os.path.exists(f"/proc/{fabric.pids[rank]}")
    if lib.hccl_has_said_farewell(rank := _rank_in_job(fabric, rank)):
        return True
    _awaited.add(rank)
    return False


def note_query(serial: int, fabric: Fabric, rank: int) -> None:
    if is_watching and rank not in fabric.place_on_host:
        _unanswered[serial] = _rank_in_job(fabric, rank)


def note_answer(serial: int) -> None:
    _unanswered.pop(serial, None)


def _rank_in_job(fabric: Fabric, rank: int) -> int:
    return fabric.group.Translate_ranks([rank], job.everyone())[0]


def _watch_for_silence() -> None:
    """It ends the process, since some MPIs never return from a send to one that is gone.

    It counts its own looks and not the time, in case the whole job is stopped for a while. A look
    counts only while the rank is awaited: once a wait is over, its last answer may stay unread.
    """
    lib.hccl_name_own_thread(b"lookout")
    looks: dict[int, int] = {}
    is_free, stuck_looks = threading.Event(), 0
    threading.Thread(target=_try_engine, args=[is_free], name="hccl-lookout", daemon=True).start()
    while True:
        time.sleep(SILENCE_MEANS_DEATH / LOOKS_IN_SILENCE)
        asked, awaited = _unanswered.copy(), _awaited.copy()
        _awaited.clear()
        looks = {serial: looks.get(serial, 0) + (rank in awaited) for serial, rank in asked.items()}
        stuck_looks = 0 if is_free.is_set() else stuck_looks + 1
        is_free.clear()
        silent = {asked[serial] for serial, count in looks.items() if count > LOOKS_IN_SILENCE}
        if silent or stuck_looks > LOOKS_IN_SILENCE:
            who = format_ranks(silent) if silent else "a rank of another host"
            why = f"{who} has not answered for {SILENCE_MEANS_DEATH:g} s, and is taken for dead"
            print(f"hccl_mpi: ending this rank, because {why}", file=sys.stderr, flush=True)
            os._exit(1)


def _try_engine(is_free: threading.Event) -> None:
    """Such a send may hold the engine's lock, and then no query is even made."""
    lib.hccl_name_own_thread(b"lookout")
    while True:
        lib.hccl_list_activity(ffi.NULL, 0)
        is_free.set()
        time.sleep(SILENCE_MEANS_DEATH / LOOKS_IN_SILENCE)
