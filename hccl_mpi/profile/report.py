"""The process that writes the summary and the profile. csrc/observe/last_report.c starts it."""

import gc
import json
import os
import sys
from typing import Any

from hccl_mpi.profile.figures import figures_of, stats_of_job
from hccl_mpi.profile.records import read_record
from hccl_mpi.profile.summary import describe_gpus, describe_job, describe_rank


def main() -> None:
    gc.disable()  # It would take half of the time of a large job's report.
    order = json.loads(sys.argv[1])
    has_failed = json.loads(sys.stdin.buffer.readline())
    records = list(map(read_record, sys.stdin.buffer))
    job = {rank: each for rank, each in enumerate(records) if each}
    if not job:
        sys.exit("hccl_mpi: there is no summary or profile, because no rank could give its figures")
    figures = figures_of(job, len(records), order["command"], has_failed)
    if order["summary"]:
        by_rank = order["summary"] == "all"
        text = describe_job(figures, None if by_rank else stats_of_job(job), order["remark"])
        text += describe_gpus({rank: each.gpus for rank, each in job.items() if each.gpus})
        for rank, each in job.items():
            if by_rank and each.stats:
                text += describe_rank(rank, len(records), each.stats)
        sys.stderr.write(text)
    if path := order["profile"]:
        try:
            with open(path, "w", encoding="ascii") as file:
                file.write(_render(figures, path))
        except OSError as error:
            sys.exit(f"hccl_mpi: could not write the profile {path!r}: {error.strerror}")
    sys.stderr.flush()
    os._exit(0)  # The job is waiting, and freeing the objects takes time.


def _render(figures: dict[str, Any], path: str) -> str:
    if path.lower().endswith(".json"):
        return json.dumps(figures) + "\n"
    from hccl_mpi.profile.page import render

    return render(figures)
