"""Time collectives against the MPI library's own, in turns in one job, and check the results."""

import argparse
import json
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

from hccl_mpi.bench import results, table
from hccl_mpi.bench.cases import STANDARD_SIZES, Case, has_op
from hccl_mpi.bench.files import check_writable, replace_file
from hccl_mpi.cli import _grid
from hccl_mpi.cli._calls import add_load_argument, byte_size, load_algorithms
from hccl_mpi.elements import KERNEL_OPS, KERNEL_TYPES
from hccl_mpi.problems import Problem
from hccl_mpi.schedule.collectives import REDUCING, ROOTED, Collective

if TYPE_CHECKING:
    from hccl_mpi.bench.sides import Configuration

_OPTIONS = ("links", "algo", "engine", "deterministic", "buffer_size", "tuning")
_NCCL_TYPES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _grid.add_grid_arguments(parser, "Allreduce", "32, 1K, 32K, 1M, 32M")
    add = parser.add_argument_group("the calls (-d, -o and -r take a comma list or `all`)")
    add.add_argument("-d", "--datatype", default="float32", help="(default: float32)")
    add.add_argument("-o", "--op", default="sum", help="(default: sum)")
    add.add_argument("-r", "--root", default="0", help="(default: 0)")
    add.add_argument("--in-place", action="store_true", help="pass MPI.IN_PLACE")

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
        "-t", "--time", type=_grid.seconds, default=0.4, help="seconds for each cell (0.4)"
    )
    add.add_argument("-n", "--iters", type=_grid.at_least(1), help="so many turns instead")
    add.add_argument("-w", "--warmup_iters", type=_grid.at_least(0), default=1, metavar="N")
    add.add_argument("-c", "--check", type=_grid.at_least(0), default=1, help="0: do not check")

    add = parser.add_argument_group("further comparisons and output")
    add.add_argument("--copy", action="store_true", help="add a plain copy on every rank")
    add.add_argument("-J", "--json", type=_grid.file_path, metavar="FILE")


def run(arguments: argparse.Namespace) -> int:
    from hccl_mpi.bench.job import run_together

    return run_together("bench", lambda: _measure(arguments))


def _measure(arguments: argparse.Namespace) -> int:
    from hccl_mpi.bench import grid, job, sides
    from hccl_mpi.bench.stopwatch import Stopwatch

    cases = _cases(arguments, job.WORLD.size)
    if arguments.json:
        job.on_rank_0(lambda: check_writable(arguments.json))
    load_algorithms(arguments)
    watch = Stopwatch(job.WORLD, arguments.time, arguments.iters, arguments.warmup_iters)
    peers = [sides.plain_copy] if arguments.copy else []
    bench = sides.Bench(watch, list(_configurations(arguments)), bool(arguments.check), peers)
    description = job.describe(len(watch.hosts)) | {"in_place": arguments.in_place}
    job.say("\n".join(table.job_lines(description)))
    rows, layout = [], table.Table()
    for row in grid.run(bench, cases):
        rows.append(row)
        job.say("\n".join(layout.lines(row)))
    job.say("\n".join(table.mean_lines(rows)))
    if arguments.json:
        text = json.dumps(results.document(description, rows), indent=1) + "\n"
        job.on_rank_0(lambda: replace_file(arguments.json, text.encode()))
    return 1 if any(row.wrong for row in rows) else 0


def _cases(arguments: argparse.Namespace, ranks: int) -> list[Case]:
    dtypes = _chosen("-d", arguments.datatype, KERNEL_TYPES, _NCCL_TYPES)
    ops = _chosen("-o", arguments.op, KERNEL_OPS)
    roots = [int(root) for root in _chosen("-r", arguments.root, tuple(map(str, range(ranks))))]
    sizes = _grid.sizes_from(arguments, STANDARD_SIZES)
    cases: dict[tuple[Any, ...], Case] = {}
    for collective in _grid.collectives_from(arguments):
        kinds = [(dtype, "SUM") for dtype in dtypes]
        if collective is Collective.BARRIER:
            kinds = kinds[:1]
        elif collective in REDUCING:
            kinds = [kind for kind in product(dtypes, ops) if has_op(*kind)]
            if not kinds:
                raise Problem(f"{dtypes[0]} has no op {ops[0].lower()}")
        for kind, root, size in product(kinds, roots if collective in ROOTED else [0], sizes):
            case = Case(collective, ranks, size, *kind, root, arguments.in_place)
            cases.setdefault((collective, kind, root, case.nbytes), case)
    return list(cases.values())


def _chosen(
    flag: str, text: str, known: tuple[str, ...], aliases: dict[str, str] | None = None
) -> list[str]:
    meanings = {name.lower(): name for name in known} | (aliases or {})
    words = _grid.words([text])
    if words == ["all"]:
        return list(known)
    if not words or not all(word in meanings for word in words):
        expected = f"0 to {known[-1]}" if flag == "-r" else ", ".join(meanings)
        raise Problem(f"{flag} is {text!r}, expected `all` or some of {expected}")
    return [meanings[word] for word in words]


def _configurations(arguments: argparse.Namespace) -> "Iterator[Configuration]":
    from hccl_mpi.bench.job import WORLD
    from hccl_mpi.bench.sides import Configuration
    from hccl_mpi.comm import Comm

    given = {name: values for name in _OPTIONS if (values := getattr(arguments, name))}
    memories = (False, True) if arguments.also_registered else (arguments.registered,)
    for *values, registered in product(*map(dict.fromkeys, given.values()), memories):
        options = dict(zip(given, values, strict=True))
        words = [f"{name}={value}" for name, value in options.items()]
        name = " ".join(words + ["registered"] * registered)
        yield Configuration(name, Comm(WORLD, **options), options, registered)
