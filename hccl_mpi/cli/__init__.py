"""The hccl-mpi command. Each public module of this package is one subcommand.

A subcommand has a docstring, `add_arguments(parser)` and `run(arguments) -> exit code`.
It starts MPI only inside `run`, so the planning tools work without a job.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.version import VERSION


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hccl-mpi", description="Tools of hccl_mpi.")
    parser.add_argument("--version", action="version", version=VERSION)
    subcommands = parser.add_subparsers(dest="subcommand", required=True)
    words = sys.argv[1:] if argv is None else argv
    names = sorted(each[:-3] for each in os.listdir(__path__[0]) if _is_subcommand(each))
    # Importing the others would add to the start of every job under `run`.
    for name in [each for each in words[:1] if each in names] or names:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subcommands.add_parser(name, help=summary, description=summary)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except InputError as problem:
        print(f"hccl-mpi {arguments.subcommand}: {problem}", file=sys.stderr)
        return 2


def _is_subcommand(file: str) -> bool:
    return file.endswith(".py") and file[0].isalpha()


def add_load_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="FILE",
        help="run this Python file first, for the algorithms that it registers",
    )


def files_to_load(arguments: argparse.Namespace) -> Sequence[str]:
    for path in arguments.load:
        if not os.path.isfile(path):
            raise InputError(f"--load: there is no file {path!r}", Result.OPEN_FILE_FAILURE)
    return list(arguments.load)
