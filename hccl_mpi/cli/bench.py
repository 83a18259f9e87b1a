"""Time collectives against the MPI library's own, in turns in one job, and check the results."""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

from hccl_mpi.bench import plot, results
from hccl_mpi.bench.cases import STANDARD_SIZES, Case, has_op
from hccl_mpi.bench.output_files import check_writable, replace_file
from hccl_mpi.cli import _bench_options, add_load_argument
from hccl_mpi.cli._call_options import byte_size, load_algorithms
from hccl_mpi.native.elements import KERNEL_OPS, KERNEL_TYPES
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import REDUCING, ROOTED, Collective
from hccl_mpi.topology.rank_table.fields import Field

if TYPE_CHECKING:
    from hccl_mpi.bench.comparison import Bench, Configuration
    from hccl_mpi.bench.cuda import Gpu

_SUITES = ("collectives", "patterns", "messages", "overlap", "objects", "costs", "memory")
_LARGE_SIZES = tuple(megabytes << 20 for megabytes in (32, 80, 160, 320))
_OPTIONS = ("links", "algo", "engine", "deterministic", "buffer_size", "tuning", "gpu_path")
_NCCL_TYPES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _bench_options.add_grid_arguments(parser, "Allreduce", "32, 1K, 32K, 1M, 32M")
    add = parser.add_argument_group("the calls (-d, -o and -r take a comma list or `all`)")
    add.add_argument("-d", "--datatype", default="float32", help="(default: float32)")
    add.add_argument("-o", "--op", default="sum", help="(default: sum)")
    add.add_argument("-r", "--root", default="0", help="(default: 0)")
    add.add_argument("--in-place", action="store_true", help="pass MPI.IN_PLACE")
    add.add_argument(
        "--device", choices=("cpu", "cuda"), default="cpu", help="where the arrays are (cpu)"
    )

    add = parser.add_argument_group("our side (repeat an option to compare its values)")
    for option in _OPTIONS:
        kind = byte_size if option == "buffer_size" else str
        flag = f"--{option.replace('_', '-')}"
        add.add_argument(flag, action="append", type=kind, help=f"as Comm's {option}=")
    add.add_argument("--registered", action="store_true", help="use arrays from comm.empty")
    add.add_argument("--also-registered", action="store_true", help="both kinds, side by side")
    add_load_argument(parser)

    add = parser.add_argument_group("timing")
    add.add_argument(
        "-t", "--time", type=_bench_options.seconds, default=0.4, help="seconds for each cell (0.4)"
    )
    add.add_argument("-n", "--iters", type=_bench_options.at_least(1), help="so many turns instead")
    add.add_argument(
        "-w", "--warmup_iters", type=_bench_options.at_least(0), default=1, metavar="N"
    )
    add.add_argument(
        "-c", "--check", type=_bench_options.at_least(0), default=1, help="0: do not check"
    )

    add = parser.add_argument_group("further comparisons")
    add.add_argument("-s", "--suite", default=_SUITES[0], help=f"of {', '.join(_SUITES)}, or `all`")
    add.add_argument("--only", metavar="WORDS", help="the patterns whose names contain these")
    add.add_argument("--copy", action="store_true", help="add a plain copy on every rank")
    add.add_argument("--gloo", action="store_true", help="add torch.distributed's Gloo")

    add = parser.add_argument_group("output")
    add.add_argument("-J", "--json", type=_bench_options.file_path, metavar="FILE")
    add.add_argument(
        "--plot", type=_bench_options.file_path, metavar="FILE", help=".png, .svg or .pdf"
    )
    add.add_argument(
        "--from",
        dest="saved",
        nargs="+",
        type=_bench_options.file_path,
        metavar="JSON",
        help="plot these results of earlier jobs, and measure nothing",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.saved:
        if not arguments.plot:
            raise InputError("--from needs --plot FILE")
        plot.check_plot(arguments.plot)
        plot.plot([plot.read_results(path) for path in arguments.saved], arguments.plot)
        return 0
    from hccl_mpi.bench.job import run_together

    return run_together("bench", lambda: _measure(arguments))


def _measure(arguments: argparse.Namespace) -> int:
    from hccl_mpi.bench import comparison, gloo, job
    from hccl_mpi.bench.stopwatch import Stopwatch

    gpu = _open_gpu(arguments) if arguments.device == "cuda" else None
    suites = _suites(arguments, job.WORLD.size, gpu)
    job.on_rank_0(lambda: _check_outputs(arguments))
    load_algorithms(arguments)
    watch = Stopwatch(job.WORLD, arguments.time, arguments.iters, arguments.warmup_iters)
    configurations = list(_configurations(arguments))
    description = job.describe(len(watch.hosts), gpu)
    rows, layout = [], results.Table()
    with ExitStack() as stack:
        peers = [stack.enter_context(gloo.gloo_peer(watch))] if arguments.gloo else []
        peers += [comparison.plain_copy] if arguments.copy else []
        bench = comparison.Bench(watch, configurations, bool(arguments.check), peers)
        if gpu and gpu.is_stand_in:
            rows = [row for suite in suites for row in suite(bench)]
            job.say(*results.lines_without_times(rows))
            return 1 if any(row.wrong for row in rows) else 0
        job.say(*results.job_lines(description))
        for suite in suites:
            for row in suite(bench):
                rows.append(row)
                job.say(*layout.lines(row))
    job.say(*results.mean_lines(rows))
    job.on_rank_0(lambda: _save(arguments, results.document(description, rows)))
    return 1 if any(row.wrong for row in rows) else 0


def _open_gpu(arguments: argparse.Namespace) -> "Gpu":
    from hccl_mpi.bench import job

    unfit = {
        "--registered": arguments.registered or arguments.also_registered,
        "other suites than collectives": _chosen("--suite", arguments.suite, _SUITES)
        != ["collectives"],
        "bfloat16": "bfloat16" in _chosen("-d", arguments.datatype, KERNEL_TYPES, _NCCL_TYPES),
    }
    if found := [name for name, is_given in unfit.items() if is_given]:
        raise InputError(f"--device cuda cannot be combined with {found[0]}")
    gpu = job.open_gpu()
    if gpu.is_stand_in and (arguments.json or arguments.plot):
        raise InputError("the CUDA driver is a stand-in, so there are no times for -J or --plot")
    return gpu


def _check_outputs(arguments: argparse.Namespace) -> None:
    if arguments.json:
        check_writable(arguments.json)
    if arguments.plot:
        plot.check_plot(arguments.plot)


def _save(arguments: argparse.Namespace, document: dict[str, Any]) -> None:
    if arguments.json:
        replace_file(arguments.json, f"{json.dumps(document, indent=1)}\n".encode())
    if arguments.plot:
        plot.plot([Field(document, "the results")], arguments.plot)


def _suites(
    arguments: argparse.Namespace, ranks: int, gpu: "Gpu | None"
) -> "list[Callable[[Bench], Iterator[results.Row]]]":
    from hccl_mpi.bench.patterns import catalog
    from hccl_mpi.bench.suites import (
        collectives,
        costs,
        memory,
        messages,
        objects,
        overlap,
        patterns,
    )

    names = _chosen("--suite", arguments.suite, _SUITES)
    if arguments.only is not None and "patterns" not in names:
        raise InputError("--only needs --suite patterns")
    sizes = _bench_options.sizes_from(arguments, STANDARD_SIZES)
    cases = _cases(arguments, ranks, sizes)
    if gpu:
        from hccl_mpi.bench.suites.gpu import run as run_on_gpu

        return [partial(run_on_gpu, cases=cases, gpu=gpu)]
    large_cases = _cases(arguments, ranks, _bench_options.sizes_from(arguments, _LARGE_SIZES))
    suites: dict[str, Callable[[Bench], Iterator[results.Row]]] = {
        "collectives": partial(collectives.run, cases=cases),
        "patterns": partial(patterns.run, entries=catalog.choose(ranks, arguments.only)),
        "messages": partial(
            messages.run, sizes=_bench_options.sizes_from(arguments, messages.SIZES)
        ),
        "overlap": partial(overlap.run, sizes=sizes),
        "objects": objects.run,
        "costs": partial(costs.run, cases=cases),
        "memory": partial(memory.run, cases=large_cases),
    }
    return [suites[name] for name in names]


def _cases(arguments: argparse.Namespace, ranks: int, sizes: list[int]) -> list[Case]:
    dtypes = _chosen("-d", arguments.datatype, KERNEL_TYPES, _NCCL_TYPES)
    ops = _chosen("-o", arguments.op, KERNEL_OPS)
    roots = [int(root) for root in _chosen("-r", arguments.root, tuple(map(str, range(ranks))))]
    cases: dict[tuple[Any, ...], Case] = {}
    for collective in _bench_options.collectives_from(arguments):
        kinds = [(dtype, "SUM") for dtype in dtypes]
        if collective is Collective.BARRIER:
            kinds = kinds[:1]
        elif collective in REDUCING:
            kinds = [kind for kind in product(dtypes, ops) if has_op(*kind)]
            if not kinds:
                raise InputError(f"{dtypes[0]} has no op {ops[0].lower()}")
        for kind, root, size in product(kinds, roots if collective in ROOTED else [0], sizes):
            case = Case(collective, ranks, size, *kind, root, arguments.in_place)
            cases.setdefault((collective, kind, root, case.nbytes), case)
    return list(cases.values())


def _chosen(
    flag: str, text: str, known: tuple[str, ...], aliases: dict[str, str] | None = None
) -> list[str]:
    meanings = {name.lower(): name for name in known} | (aliases or {})
    words = _bench_options.words([text])
    if words == ["all"]:
        return list(known)
    if not words or not all(word in meanings for word in words):
        expected = f"0 to {known[-1]}" if flag == "-r" else ", ".join(meanings)
        raise InputError(f"{flag} is {text!r}, expected `all` or some of {expected}")
    return list(dict.fromkeys(meanings[word] for word in words))


def _configurations(arguments: argparse.Namespace) -> "Iterator[Configuration]":
    from hccl_mpi.api.comm import Comm
    from hccl_mpi.bench.comparison import Configuration
    from hccl_mpi.bench.job import WORLD

    given = {name: values for name in _OPTIONS if (values := getattr(arguments, name))}
    memories = (False, True) if arguments.also_registered else (arguments.registered,)
    for *values, registered in product(*map(dict.fromkeys, given.values()), memories):
        options = dict(zip(given, values, strict=True))
        words = [f"{name}={value}" for name, value in options.items()]
        name = " ".join(words + ["registered"] * registered)
        yield Configuration(name, Comm(WORLD, **options), options, registered)
