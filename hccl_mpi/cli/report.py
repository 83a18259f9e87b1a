"""Check and time the library on the running job, and write one report to keep or to send."""

import argparse
import io
import time
from contextlib import redirect_stdout

from hccl_mpi.bench.output_files import check_writable, replace_file
from hccl_mpi.cli import _bench_options, bench

# The title of each part, and the arguments of `hccl-mpi bench` that make it.
PARTS = {
    "Correctness": "all --sizes 4,1000,1M -d float32,int64 -o sum,max -n 1",
    "Correctness in place": "all --sizes 4,1000,1M --in-place -n 1",
    "The standard grid": "standard -t {time}",
    "Patterns of real programs": "--suite patterns -t {time}",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _bench_options.add_output_arguments(parser, "hccl_report.txt", 0.25, "cell")


def run(arguments: argparse.Namespace) -> int:
    from hccl_mpi.bench.job import run_together

    return run_together("report", lambda: _report(arguments))


def _report(arguments: argparse.Namespace) -> int:
    from hccl_mpi.api.comm import Comm
    from hccl_mpi.bench import job

    job.on_rank_0(lambda: check_writable(arguments.output))
    comm, parser = Comm(job.WORLD), argparse.ArgumentParser()
    bench.add_arguments(parser)
    sections = {"The job": f"{comm.topology}\n\n{comm.explain('Allreduce', 4 << 20)}\n"}
    failed = []
    for title, words in PARTS.items():
        job.say(f"{title} ...")
        with redirect_stdout(io.StringIO()) as table:
            if bench.run(parser.parse_args(words.format(time=arguments.time).split())):
                failed.append(title)
        sections[title] = table.getvalue()
    verdict = f"FAILED: {', '.join(failed)}" if failed else "All results were right."
    parts = [f"hccl-mpi report of {time.strftime('%Y-%m-%d')}\n{verdict}\n"]
    parts += [f"== {title}\n\n{text}" for title, text in sections.items()]
    job.on_rank_0(lambda: replace_file(arguments.output, "\n".join(parts).encode()))
    job.say(f"{verdict} Wrote {arguments.output}.")
    return int(bool(failed))
