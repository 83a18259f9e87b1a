"""The options with which `bench` and `tune` choose collectives and sizes."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path

from hccl_mpi.bench.cases import STANDARD_COLLECTIVES
from hccl_mpi.cli._call_options import byte_size
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective, collective_named

MOST_SIZES = 4096
LARGEST_SIZE = 1 << 40


def at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text} is less than {lowest}")
        return int(text)

    return whole_number


def seconds(text: str) -> float:
    if not 0 < float(text) < inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text)


def file_path(text: str) -> Path:
    return Path(text).expanduser()


def words(texts: Sequence[str]) -> list[str]:
    """Of a list that is parted by spaces or commas."""
    return " ".join(texts).replace(",", " ").lower().split()


def add_grid_arguments(parser: argparse.ArgumentParser, collectives: str, sizes: str) -> None:
    parser.add_argument(
        "collectives",
        nargs="*",
        default=[collectives],
        metavar="COLLECTIVE",
        help="mpi4py's names, `standard` for the seven of the standard grid, or `all` "
        f"(default: {collectives})",
    )
    group = parser.add_argument_group(f"sizes of the whole vector (default: {sizes})")
    group.add_argument("-b", "--minbytes", type=byte_size, metavar="SIZE", help="such as 32 or 4K")
    group.add_argument("-e", "--maxbytes", type=byte_size, metavar="SIZE")
    step = group.add_mutually_exclusive_group()
    step.add_argument("-i", "--stepbytes", type=byte_size, metavar="SIZE", help="add this")
    step.add_argument("-f", "--stepfactor", type=at_least(2), metavar="N", help="or multiply (2)")
    group.add_argument("--sizes", type=_size_list, metavar="LIST", help="such as 1K,4M")


def add_output_arguments(parser: argparse.ArgumentParser, file: str, time: float, of: str) -> None:
    """For the tools that measure for a while, and then write one file."""
    add = parser.add_argument
    add("-o", "--output", type=file_path, default=file, metavar="FILE", help=f"(default: {file})")
    add("-t", "--time", type=seconds, default=time, help=f"seconds for each {of} ({time})")


def _size_list(text: str) -> list[int]:
    return [byte_size(part) for part in text.split(",")]


def collectives_from(arguments: argparse.Namespace) -> list[Collective]:
    groups = {"all": tuple(Collective), "standard": STANDARD_COLLECTIVES}
    named = (groups.get(word) or [collective_named(word)] for word in words(arguments.collectives))
    found = list(dict.fromkeys(collective for group in named for collective in group))
    if not found:
        raise InputError("no collective is named, expected one such as Allreduce")
    return found


def sizes_from(arguments: argparse.Namespace, default: Sequence[int]) -> list[int]:
    given = arguments.minbytes, arguments.maxbytes, arguments.stepbytes, arguments.stepfactor
    if all(value is None for value in given):
        sizes = list(arguments.sizes or default)
    elif arguments.sizes:
        raise InputError("--sizes cannot be combined with -b, -e, -i or -f")
    else:
        sizes = list(_steps(arguments, default))
    if max(sizes) > LARGEST_SIZE:
        raise InputError(f"a size is {max(sizes)} bytes, expected at most 1T")
    return sizes


def _steps(arguments: argparse.Namespace, default: Sequence[int]) -> Iterator[int]:
    size, last = arguments.minbytes, arguments.maxbytes
    if size is None:
        size = min(default[0], inf if last is None else last)
    if last is None:
        last = max(default[-1], size)
    if size > last:
        raise InputError(f"-b is {size} bytes, which is more than the {last} of -e")
    if arguments.stepbytes == 0:
        raise InputError("-i is 0, expected a step of at least one byte")
    if arguments.stepbytes and (last - size) // arguments.stepbytes >= MOST_SIZES:
        raise InputError(f"-b, -e and -i give more than the limit of {MOST_SIZES} sizes")
    while size <= last:
        yield size
        if arguments.stepbytes:
            size += arguments.stepbytes
        else:
            size = max(1, size * (arguments.stepfactor or 2))
