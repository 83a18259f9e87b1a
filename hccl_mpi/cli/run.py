"""Run a compiled MPI program, unchanged, with its collectives on this library."""

import argparse
import os
import shutil
import signal
import struct
import sys
import sysconfig

from hccl_mpi.cli import add_load_argument, files_to_load
from hccl_mpi.drop_in.switches import (
    FILES_VARIABLE,
    wanted_interposition,
    wanted_profile,
    wanted_summary,
)
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.runtime.interposition import PATH as INTERPOSER

_INTERPRETER_SEGMENT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = "at the end, print where the job's time went and which ranks were late"
    parser.add_argument("--summary", action="store_const", const="1", help=summary)
    parser.add_argument(
        "--summary=all",
        dest="summary",
        action="store_const",
        const="all",
        help="add each rank's counts",
    )
    parser.add_argument("--profile", metavar="FILE", help="write the job's profile: .html or .json")
    add_load_argument(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM ARGUMENT")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise InputError("expected a program to run")
    if not (program := shutil.which(command[0])):
        raise InputError(f"there is no program {command[0]!r}", Result.NOT_FOUND)
    environment = _own_environment()
    wanted_summary(arguments.summary)  # A bad value is refused before the program starts.
    wanted_profile(arguments.profile)
    if _is_static(program):
        why = f"{program} is linked statically"
        print(f"hccl_mpi: all calls stay with MPI, because {why}", file=sys.stderr, flush=True)
    else:
        environment |= _settings(arguments)
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(program, command, environment)
    except OSError as error:
        raise InputError(f"cannot run {program!r}: {error.strerror}") from None


def _own_environment() -> dict[str, str]:
    """As it was before Python added a locale to it."""
    with open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])


def _settings(arguments: argparse.Namespace) -> dict[str, str]:
    """For csrc/interpose/embedding.c. With no Python library, it only tells the other ranks."""
    if {" ", ":"} & set(INTERPOSER):
        raise InputError(f"LD_PRELOAD cannot take a path with a space or colon: {INTERPOSER}")
    return {
        "LD_PRELOAD": ":".join(filter(None, (INTERPOSER, os.environ.get("LD_PRELOAD")))),
        "HCCL_MPI_RUN_PYTHON": sys.executable,
        "HCCL_MPI_RUN_LIBRARY": "" if wanted_interposition() is False else _python_library(),
        "HCCL_MPI_RUN_HOME": os.environ.get("PYTHONHOME", ""),
        "HCCL_MPI_RUN_PATH": os.environ.get("PYTHONPATH", ""),
        "HCCL_MPI_RUN_PROCESS": str(os.getpid()),
        FILES_VARIABLE: "\n".join(map(os.path.abspath, files_to_load(arguments))),
        **({"HCCL_MPI_SUMMARY": arguments.summary} if arguments.summary else {}),
        **({"HCCL_MPI_PROFILE": wanted_profile(arguments.profile)} if arguments.profile else {}),
    }


def _python_library() -> str:
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    for folder in sysconfig.get_config_var("LIBDIR"), os.path.join(sys.base_prefix, "lib"):
        if os.path.isfile(path := os.path.join(folder, name)):
            return path
    raise InputError(
        f"this Python lacks its shared library {name}. Install that, or use conda's Python",
        Result.NOT_FOUND,
    )


def _is_static(program: str) -> bool:
    """Whether it is a 64-bit ELF file that names no dynamic linker."""
    if not os.access(program, os.R_OK):
        return False
    with open(program, "rb") as file:
        header = file.read(4096)
    if not header.startswith(b"\x7fELF\x02"):
        return False
    start, size, count = struct.unpack_from("=32xQ14xHH", header)
    places = range(start, min(start + size * count, len(header) - size), size)
    return all(struct.unpack_from("=I", header, at)[0] != _INTERPRETER_SEGMENT for at in places)
