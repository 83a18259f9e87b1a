"""Checks that the folders of csrc include each other in one direction only."""

import re
import sys
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "csrc"
# A folder may include itself and those after it.
LAYERS = [
    "frontend/python",
    "frontend/mirrors",
    "frontend/pmpi",
    "monitor",
    "to_python",
    "call",
    "engine",
    "observe",
    "transport",
    "transport/shm",
    "transport/over_mpi",
    "state",
    "plan",
    "device",
    "mpi",
    "kernels",
]


def may_include(folder: str, header: str) -> bool:
    target = header.rpartition("/")[0]
    if folder == "interpose":  # A library of its own, which loads before MPI and Python.
        return target == folder
    if header == "Python.h":
        return folder.startswith(("frontend/", "to_python"))
    if header == "interpose/interposer.h":
        return folder == "frontend/pmpi"
    return folder in LAYERS and target in LAYERS[LAYERS.index(folder) :]


def violations() -> list[str]:
    return [
        f"{path} may not include {header}"
        for path in sorted(SOURCES.glob("**/*.[ch]"))
        for header in re.findall(r'#\s*include (?:"|<(?=Python))([^">]+)', path.read_text())
        if not may_include(str(path.parent.relative_to(SOURCES)), header)
    ]


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or 0)
