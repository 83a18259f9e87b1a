"""Runs a Python program over several hosts of ci/cluster, or skips the test if it cannot."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from launch import run_job

SCRIPT = Path(__file__).parent.parent / "ci" / "cluster"


@cache
def obstacle():
    """Why no cluster can be built here, or None."""
    check = subprocess.run([SCRIPT, "--check"], capture_output=True, text=True, timeout=30)
    return f"ci/cluster cannot run: {check.stderr.strip()}" if check.returncode else None


def cluster_job(shape, *python_arguments, cyclic=False, env=None, timeout=60):
    """Runs `python *python_arguments` on a shape such as "3,2,1".

    Like `mpi_job`, it returns a CompletedProcess whatever the exit code, and a job that outlasts
    `timeout` seconds fails the test.
    """
    if reason := obstacle():
        pytest.skip(reason)
    placement = ["--cyclic", shape] if cyclic else [shape]
    return run_job([SCRIPT, *placement, sys.executable, *python_arguments], env, timeout)
