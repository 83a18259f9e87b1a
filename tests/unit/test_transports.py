"""Builds transports.c against the sources of the rings, queues and tags, and runs its tests."""

import re
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("transports.c")
CSRC = Path(__file__).parents[2] / "csrc"
SOURCES = "transport/shm/*.c", "transport/over_mpi/contexts.c", "state/*.c"
# What the tests never reach, such as MPI and the kernels, is left out.
FLAGS = "-std=gnu11", "-D_GNU_SOURCE", "-no-pie", "-Wl,--unresolved-symbols=ignore-all", "-pthread"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    built = tmp_path_factory.mktemp("transports") / "program"
    sources = [path for pattern in SOURCES for path in CSRC.glob(pattern)]
    subprocess.run(["cc", *FLAGS, f"-I{CSRC}", PROGRAM, *sources, "-o", built], check=True)
    return built


@pytest.mark.parametrize("name", re.findall(r"^ +TEST\((\w+)\)", PROGRAM.read_text(), re.MULTILINE))
def test_transport(program, name):
    done = subprocess.run([program, name], capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stdout + done.stderr
