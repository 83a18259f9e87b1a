"""Runs MPI jobs from a test process that does not itself start MPI."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

GRACE_SECONDS = 5
PROGRAMS = Path(__file__).parent / "jobs" / "programs"
EXAMPLES = Path(__file__).parents[1] / "examples"


def mpi_job(ranks, *argv, env=None, timeout=25):
    """Run `mpiexec -n ranks python *argv` with `env` added to the environment.

    Returns a CompletedProcess with text output, whatever the exit code. A job that outlasts
    `timeout` seconds is ended and fails the test, so a hang cannot pass for an expected error.
    """
    return run_job(["mpiexec", "-n", ranks, sys.executable, *argv], env, timeout)


def run_job(words, env, timeout):
    command = list(map(str, words))
    # Unbuffered, `print` writes a line in pieces, and those of two ranks get mixed.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    job = subprocess.Popen(
        command,
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    try:
        stdout, stderr = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        output = _end(job)
    except BaseException:
        _end(job)
        raise
    else:
        return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)
    pytest.fail(f"{command} did not end within {timeout} s. Its output:\n{output}")


def _end(job):
    """End the job's process group and return what it printed."""
    # SIGTERM comes first: ranks have process groups of their own, which only mpiexec knows.
    for stop in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, stop)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return "".join(job.communicate(timeout=GRACE_SECONDS))
    return "(lost: a rank outlived mpiexec)"
