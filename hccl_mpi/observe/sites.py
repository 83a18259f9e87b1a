"""Turns stacks and code addresses into the FILE:LINE by which reports name a call."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Parts of file names. csrc/to_python/call_sites.c gets them, for the same rule as `python_site`.
_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
SKIPPED = (_OWN_FOLDER, "-packages/hccl_mpi/", "-packages/mpi4py/", "-packages/torch/", "<frozen ")
INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3")

_SKIPPED_LIBRARIES = (
    *("libmpi", "libopen-", "mca_", "MPI.", "_extension.abi3", "_interposer.abi3"),
    *("python", "libpython", "_ctypes", "_cffi_backend", "libffi", "libc.so", "libgfortran"),
)
SECONDS_FOR_ADDR2LINE = 20.0

Address = tuple[str, int]  # A library or program, and an offset in it.


class Frame(NamedTuple):
    path: str
    line: int  # 0 in compiled code with no debug information. The path then has the offset.
    function: str

    @property
    def where(self) -> str:
        _, is_installed, inside = self.path.rpartition("-packages/")
        name = inside if is_installed and self.line else os.path.basename(self.path)
        return f"{name}:{self.line}" if self.line else name

    @property
    def is_installed(self) -> bool:
        return any(part in self.path for part in INSTALLED)

    def __str__(self) -> str:
        return f"{self.where} in {self.function}" if self.function else self.where


class Site(NamedTuple):
    """Where a call is made. If that is inside a library, the program's own line led to it."""

    frame: Frame
    called_from: Frame | None = None

    def __str__(self) -> str:
        return (
            f"{self.frame}, called from {self.called_from}" if self.called_from else f"{self.frame}"
        )


def call_name(function: str, is_python: bool) -> str:
    """From that of MPI's function, less its prefix, to what the program has written."""
    function = function.removesuffix("_c")
    owner, _, method = function.partition("_")
    if not is_python:
        return function
    if owner in ("Comm", "Win", "File"):
        return f"{owner}.{method.capitalize()}".removeprefix("Comm.")
    kind, creates, rest = function.partition("_create")
    if creates:
        return f"Create_{kind.lower()}{rest}"
    return method.capitalize() if owner in ("Cart", "Intercomm") else function


def visible(stack: Iterable[Frame]) -> list[Frame]:
    """A Python stack, innermost frame first, less our frames and whatever started the program."""
    frames = [each for each in stack if not any(part in each.path for part in SKIPPED)]
    own = [index for index, each in enumerate(frames) if not each.is_installed]
    return frames[: own[-1] + 1] if own else frames


def is_our_thread(stack: Sequence[Frame]) -> bool:
    paths = [each.path for each in stack if not each.path.endswith("/threading.py")]
    return len(paths) < len(stack) and bool(paths) and paths[-1].startswith(_OWN_FOLDER)


def find_site(compiled: Sequence[Frame], python: Sequence[Frame]) -> Site | None:
    """From the two parts of a stack, of which either may be empty."""
    python = visible(python)
    own = next((each for each in python if not each.is_installed), next(iter(python), None))
    with_line = next((each for each in compiled if each.line), None)
    inner = with_line or next(iter(python or compiled), None)
    return Site(inner, own if own != inner else None) if inner else None


class Symbols:
    """Asks binutils' addr2line about compiled code, once for each address."""

    def __init__(self, seconds: float = SECONDS_FOR_ADDR2LINE) -> None:
        self._frames: dict[Address, Frame] = {}
        self._seconds = seconds
        self._unreadable: set[str] = set()

    def learn(self, addresses: Iterable[Address]) -> None:
        """Many at once are quicker."""
        by_file = defaultdict(list)
        for path, offset in set(filter(_is_programs, addresses)) - self._frames.keys():
            by_file[path].append(offset)
        for path, offsets in by_file.items():
            lines = iter(self._ask(path, offsets))
            for offset in offsets:
                function, place = next(lines, "??"), next(lines, "")
                file, _, line = place.split(" (discriminator")[0].rpartition(":")
                function = "" if function == "??" else function.partition("(")[0]
                self._frames[path, offset] = (
                    Frame(os.path.normpath(file), int(line), function)
                    if line.isdigit() and int(line)
                    else Frame(f"{path}+{offset:#x}", 0, function)
                )

    def frames(self, addresses: Sequence[Address]) -> list[Frame]:
        """It leaves out those of MPI, Python and this library."""
        self.learn(addresses)
        return [self._frames[each] for each in addresses if _is_programs(each)]

    def _ask(self, path: str, offsets: list[int]) -> list[str]:
        import subprocess

        if self._seconds and path not in self._unreadable:
            try:
                output = subprocess.run(
                    ["addr2line", "--functions", "--demangle", f"--exe={path}"],
                    input="".join(f"{offset:#x}\n" for offset in offsets).encode(),
                    capture_output=True,
                    timeout=self._seconds,
                ).stdout
                return os.fsdecode(output).splitlines()
            except (OSError, subprocess.TimeoutExpired):
                self._unreadable.add(path)
        return []


def _is_programs(address: Address) -> bool:
    return not os.path.basename(address[0]).startswith(_SKIPPED_LIBRARIES)
