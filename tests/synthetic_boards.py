"""The boards of an imagined job, as csrc/observe/last_report.c hands them to the report."""

import json
import subprocess

from hccl_mpi.profile.records import IN_CALL, NO_ONE
from hccl_mpi.runtime.helper_process import python_command

STEP_NS = 1_000_000
CHAIN, ALL = "chain", "all"


def board(rank, ranks, late_in_step, steps, pattern=CHAIN, calls=1):
    """Each step has a sample in its middle, when all await `late_in_step(step)`, unless that is
    None. They await a neighbour that is nearer to it, or are in a collective of MPI's."""
    samples, in_calls_ns = [], 0
    for step in range(steps):
        began, ended, late = step * STEP_NS, (step + 1) * STEP_NS, late_in_step(step)
        if late in (None, rank):
            samples.append([1, began, ended - 1000, 0, 0, NO_ONE])
        else:
            neighbour = rank + (1 if late > rank else -1)
            samples.append([1, began, ended, 0, IN_CALL, neighbour if pattern == CHAIN else -2])
            in_calls_ns += STEP_NS
    profile = {
        "ended_ns": steps * STEP_NS,
        "in_calls_ns": in_calls_ns,
        "messages": calls,
        "level": 0,
        "interval_ns": STEP_NS,
        "sites": [["Sendrecv", None, [["/app.py", 12, "step"]], 0, calls, in_calls_ns, 8 * calls]],
        "samples": samples,
        "groups": [[[0, ranks, 1]]],
        "bytes": [[(rank + 1) % ranks, 8 * calls]],
    }
    return {"host": f"node{rank // 64}", "notes": None, "profile": profile}


def boards(ranks, late_in_step, steps=100, **options):
    return [board(rank, ranks, late_in_step, steps, **options) for rank in range(ranks)]


def report(boards, path="", has_failed=False):
    """Runs the report's process, and returns the summary."""
    order = {"summary": "job", "profile": str(path), "command": "app.py", "remark": ""}
    command = python_command("hccl_mpi.profile.report", "main", json.dumps(order))
    lines = "".join(f"{json.dumps(each)}\n" for each in [has_failed, *boards])
    result = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    return result.stderr
