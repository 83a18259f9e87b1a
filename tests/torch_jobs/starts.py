"""Ways to start torch's processes without mpirun."""

import socket
import sys
import time
from pathlib import Path

import pytest
import torch.multiprocessing
from launch import run_job

PROGRAMS = Path(__file__).parent / "programs"
TIME_LIMIT = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(processes, *argv, env=None):
    place = f"--nproc-per-node={processes}", "--master-addr=127.0.0.1"
    command = sys.executable, "-m", "torch.distributed.run", *place, f"--master-port={free_port()}"
    return run_job([*command, *argv], env, TIME_LIMIT)


def fork(work, size):
    """Calls `work(rank)` as torch's spawn does, but spares the children the import of torch."""
    return torch.multiprocessing.start_processes(work, nprocs=size, join=False, start_method="fork")


def supervise(work, size):
    """As spawn does: the first failure ends the other ranks, and is raised here."""
    job, deadline = fork(work, size), time.monotonic() + TIME_LIMIT
    while not job.join(1):
        if time.monotonic() > deadline:
            _kill(job)


def exit_codes(work, size):
    """No one ends the other ranks when one fails."""
    job = fork(work, size)
    for process in job.processes:
        process.join(TIME_LIMIT)
        if process.is_alive():
            _kill(job)
    for path in job.error_files:
        Path(path).unlink(missing_ok=True)
    return [process.exitcode for process in job.processes]


def _kill(job):
    for process in job.processes:
        process.kill()
    pytest.fail(f"the job did not end within {TIME_LIMIT} s")


def check_equals_gloo(job):
    """For programs/frameworks.py, run with both back ends on two ranks."""
    assert job.returncode == 0, job.stderr
    results = [line.split()[1:] for line in job.stdout.splitlines() if line.startswith("result ")]
    places = [[name, place] for name in ("gloo", "hccl_mpi") for place in ("0/2", "1/2")]
    assert sorted(each[:2] for each in results) == places
    assert len({tuple(each[2:]) for each in results}) == 1
