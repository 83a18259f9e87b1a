"""Show what each rank of a running job on this host is doing."""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hccl_mpi.formatting import format_count, format_ranks, printable
from hccl_mpi.native import lib
from hccl_mpi.observe.boards import ALL_THERE_IS_TO_KNOW, take_whereabouts
from hccl_mpi.observe.deadlocks import Job, find_deadlock, has_stayed, is_stuck
from hccl_mpi.observe.hang_reports import report_deadlock
from hccl_mpi.observe.rank_lines import describe_ranks
from hccl_mpi.observe.sites import Symbols
from hccl_mpi.observe.whereabouts import Whereabouts
from hccl_mpi.result_codes import InputError, Result

# In seconds.
LONGEST_ANSWER = 1.0
DEADLOCK_AFTER = 3.0
BETWEEN_LOOKS = 0.5

Boards = dict[int, Any]  # By process.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pid",
        nargs="?",
        type=int,
        metavar="PID",
        help="any rank of the job, or the mpiexec that started it; all your jobs by default",
    )


def run(arguments: argparse.Namespace) -> int:
    jobs: dict[int, Boards] = defaultdict(dict)
    for pid, board in _find_boards():
        jobs[lib.hccl_job_of_board(board)][pid] = board
    chosen = [
        boards
        for boards in jobs.values()
        if arguments.pid is None or any(arguments.pid in _lineage(pid) for pid in boards)
    ]
    if not chosen:
        which = "" if arguments.pid is None else f" with process {arguments.pid}"
        message = f"no job of yours{which} is running on hccl_mpi on this host"
        raise InputError(message, Result.NOT_FOUND)
    print("\n\n".join(map(_describe, chosen)))
    return 0


def _find_boards() -> Iterator[tuple[int, Any]]:
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # It is another user's, or has ended.
            for descriptor in os.listdir(f"/proc/{process}/fd"):
                if board := lib.hccl_open_board(int(process), int(descriptor)):
                    yield int(process), board


def _lineage(pid: int) -> Iterator[int]:
    with suppress(OSError):
        while pid:
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def _look(boards: Boards) -> dict[int, Whereabouts]:
    """By process."""
    tickets = {
        pid: lib.hccl_ask_board(board, ALL_THERE_IS_TO_KNOW) for pid, board in boards.items()
    }

    def is_fresh(pid: int) -> bool:
        return bool(lib.hccl_board_has_answered(boards[pid], tickets[pid]))

    end = time.monotonic() + LONGEST_ANSWER
    while not all(map(is_fresh, boards)) and time.monotonic() < end:
        time.sleep(0.005)
    found = {
        pid: take_whereabouts(lib.hccl_read_board(boards[pid]), is_fresh(pid)) for pid in boards
    }
    return {pid: each for pid, each in found.items() if each}


def _describe(boards: Boards) -> str:
    by_process = _look(boards)
    if not by_process:
        return f"The job of process {min(boards)} is still starting."
    job = {each.rank: each for each in by_process.values()}
    pid = min(by_process, key=lambda each: by_process[each].rank)
    size = by_process[pid].size
    here = "all" if len(job) == size else format_ranks(job)
    lines = [
        f"{printable(_command_of(pid))}",
        f"{format_count(size, 'rank')}, {here} on this host. "
        f"Rank {by_process[pid].rank} is process {pid}.",
    ]
    symbols, dead = Symbols(), _find_deadlock(boards, job)
    lines += describe_ranks(job, job.keys() - dead, symbols)
    if dead:
        lines.append(report_deadlock(job, dead, symbols).text)
    if longest := max((wait.waited_ms for each in job.values() for wait in each.waits), default=0):
        lines.append(f"The longest of these waits has lasted {longest / 1000:.1f} s.")
    return "\n".join(lines)


def _find_deadlock(boards: Boards, job: Job) -> set[int]:
    stuck = {rank for rank, each in job.items() if is_stuck(each, DEADLOCK_AFTER)}
    if not find_deadlock(job, stuck):
        return set()
    time.sleep(BETWEEN_LOOKS)
    later = _look(boards).values()
    stayed = {
        each.rank for each in later if is_stuck(each, 0) and has_stayed(each, job.get(each.rank))
    }
    return find_deadlock(job, stuck & stayed)


def _command_of(pid: int) -> str:
    with suppress(OSError):
        return (
            os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).replace("\0", " ")[:200].strip()
        )
    return ""
