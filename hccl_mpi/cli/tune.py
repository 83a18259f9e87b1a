"""Measure the running job's links and its best executors, and write a tuning file."""

import argparse
import os
from typing import TYPE_CHECKING

from hccl_mpi.bench.output_files import check_writable, replace_file
from hccl_mpi.cli import _bench_options
from hccl_mpi.cli._call_options import byte_size
from hccl_mpi.formatting import format_bytes
from hccl_mpi.selection import Choice
from hccl_mpi.selection.tuning import UNSIZED, tuning_text

if TYPE_CHECKING:
    from hccl_mpi.bench.tuner import Finding, SizeRange

SIZES = tuple(32 * 4**step for step in range(11))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _bench_options.add_grid_arguments(parser, "standard", "32 to 32M, by factors of 4")
    _bench_options.add_output_arguments(parser, "hccl_tuning.json", 0.2, "close race")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every candidate")
    options = parser.add_argument_group("the options that your program uses")
    options.add_argument("--links", help="as Comm's links=")
    options.add_argument("--deterministic", help="as Comm's deterministic=")
    options.add_argument("--buffer-size", type=byte_size, help="as Comm's buffer_size=")


def run(arguments: argparse.Namespace) -> int:
    from hccl_mpi.bench.job import run_together

    return run_together("tune", lambda: _tune(arguments))


def _tune(arguments: argparse.Namespace) -> int:
    from hccl_mpi.api.comm import Comm
    from hccl_mpi.bench import job
    from hccl_mpi.bench.stopwatch import Stopwatch
    from hccl_mpi.bench.tuner import Tuner, spans

    todo = list(
        spans(
            _bench_options.collectives_from(arguments), _bench_options.sizes_from(arguments, SIZES)
        )
    )
    job.on_rank_0(lambda: check_writable(arguments.output))
    # They would overrule the candidates, and the tuning file may be the one still to be written.
    for variable in ("HCCL_ALGO", "HCCL_OP_EXPANSION_MODE", "HCCL_MPI_TUNING"):
        os.environ.pop(variable, None)
    options = {name: getattr(arguments, name) for name in ("links", "deterministic", "buffer_size")}
    watch = Stopwatch(job.WORLD, arguments.time)
    tuner = Tuner(Comm(job.WORLD, **options), watch)
    for name, layer in tuner.profile.items():
        figures = f"{layer.latency * 1e6:.3g} us, {layer.per_message * 1e6:.3g} us a message"
        job.say(f"{name:<15}{figures}, {layer.gbits:.3g} Gbit/s")
    gains = []
    for number, span in enumerate(todo, 1):
        finding = tuner.tune(span)
        job.say(f"[{number:>{len(str(len(todo)))}}/{len(todo)}] {_verdict(span, finding)}")
        if arguments.verbose:
            for choice, seconds in sorted(finding.screened.items(), key=lambda item: item[1]):
                job.say(f"{seconds * 1e6:16.2f} us  {_words(choice)}")
        if finding.entry:
            gains.append((finding.entry, finding.gain))
    given = {name: value for name, value in options.items() if value is not None}
    measured_on = job.describe(len(watch.hosts)) | {"options": given}
    text = tuning_text(tuner.shape, gains, measured_on, tuner.profile)
    job.on_rank_0(lambda: replace_file(arguments.output, text.encode()))
    job.say(f"Wrote {arguments.output}, which improves on {len(gains)} of {len(todo)} choices.")
    job.say("Load it with Comm(comm, tuning=...) or HCCL_MPI_TUNING.")
    return 0


def _verdict(span: "SizeRange", finding: "Finding") -> str:
    size = "any size" if span.collective in UNSIZED else format_bytes(span.max_bytes)
    outcome = f"keeps {_words(finding.built_in)}"
    if finding.entry:
        outcome = f"{finding.gain:.2f}x with {_words(finding.entry.choice)}"
    return f"{span.collective.method:<21}{size:>9} {len(finding.screened):>4} tried  {outcome}"


def _words(choice: Choice) -> str:
    return f"{choice.executor}/{choice.link}, {choice.lanes} x {format_bytes(choice.slice_bytes)}"
