"""`python -m hccl_mpi`: runs a program as plain Python would, after `install()`."""

import builtins
import os
import runpy
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from hccl_mpi.drop_in.failure import end_job, exit_code
from hccl_mpi.drop_in.installation import install_for_all_languages
from hccl_mpi.drop_in.switches import wanted_profile
from hccl_mpi.result_codes import InputError
from hccl_mpi.version import VERSION

USAGE = """\
usage: python -m hccl_mpi [--summary[=all]] [--profile FILE] (script | -m module | -c command) ...

Runs an unchanged program with its collectives on hccl_mpi, those of its C extensions too.

  --summary       at the end, prints where the job's time went and which ranks were late
  --summary=all   adds each rank's counts
  --profile FILE  writes the job's profile, as a .html page or as .json
  --version       prints the version
"""

# What the interpreter itself calls. The public functions give __main__ back too early for atexit.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def main() -> None:
    arguments, summary, profile = sys.argv[1:], None, None
    while arguments and arguments[0].startswith("-") and arguments[0][:2] not in ("-m", "-c"):
        option = arguments.pop(0)
        if option in ("-h", "--help", "--version"):
            print(VERSION if option == "--version" else USAGE.rstrip())
            return
        if option == "--":
            break
        name, has_value, value = option.partition("=")
        if name == "--summary":
            summary = value or "1"
        elif name == "--profile":
            profile = value if has_value or not arguments else arguments.pop(0)
        else:
            _refuse(f"unknown option {option!r}; Python's own go before -m hccl_mpi")
    switch = ""
    if arguments and arguments[0][:2] in ("-m", "-c"):
        switch, joined = arguments[0][:2], arguments[0][2:]
        arguments[:1] = [joined] if joined else []
    try:
        wanted_profile(profile)  # It may have taken the script for its file.
        if not arguments:
            _refuse("expected a script, -m and a module, or -c and a command")
        install_for_all_languages(summary, profile)
    except InputError as problem:
        _refuse(str(problem))
    try:
        _run(switch, *arguments)
    except SystemExit:
        raise
    except BaseException as error:
        _report(error)


def _refuse(message: str) -> NoReturn:
    sys.stderr.write(f"{USAGE.splitlines()[0]}\nhccl_mpi: {message}\n")
    sys.exit(2)


def _run(switch: str, target: str, *arguments: str) -> None:
    sys.argv[:] = [switch or target, *arguments]
    program = sys.modules["__main__"] = ModuleType("__main__")
    names: dict[str, Any] = vars(program)
    names.update(__builtins__=builtins, __annotations__={})
    path = os.path.abspath(target)
    if switch == "-m":
        _run_module_as_main(target)
    elif switch == "-c":
        _search_first("")
        exec(compile(target, "<string>", "exec"), names)
    elif _holds_modules(path):
        _search_first(path, always=True)
        _run_module_as_main("__main__", alter_argv=False)
    else:
        loader = SourceFileLoader("__main__", path)
        try:
            source = loader.get_data(path)
        except OSError as error:
            _refuse(f"can't open file {path!r}: {error.strerror}")
        _search_first(os.path.dirname(os.path.realpath(path)))
        names.update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(source, path, "exec"), names)


def _holds_modules(path: str) -> bool:
    """Whether it is a directory or a zip file, found out as the interpreter does."""
    for hook in sys.path_hooks:
        with suppress(ImportError):
            hook(path)
            return True
    return False


def _search_first(directory: str, always: bool = False) -> None:
    """In place of the current directory, which `-m hccl_mpi` has put there."""
    if not sys.flags.safe_path:
        sys.path[0] = directory
    elif always:
        sys.path.insert(0, directory)


def _report(error: BaseException) -> NoReturn:
    """The program may have put in an excepthook of its own, which does not end the job."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, trace
    try:
        sys.excepthook(type(error), error.with_traceback(trace), trace)
    finally:
        end_job(exit_code(error))
    sys.exit(exit_code(error))
