"""The harness must turn a failure or a hang on one rank into a failed test."""

import shutil
import time
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]

FAILS_ON_ONE_RANK = """
from mpi4py import MPI

def test_one_rank_fails():
    assert MPI.COMM_WORLD.rank != 1, "the planted failure"
    MPI.COMM_WORLD.recv(source=1)
"""

HANGS = """
import os, pathlib, sys, time
pathlib.Path(sys.argv[1], str(os.getpid())).touch()
time.sleep(60)
"""


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_failure_on_one_rank_ends_the_job(mpi_job, tmp_path):
    for name in ("conftest.py", "launch.py"):
        shutil.copy(TESTS / name, tmp_path)
    (tmp_path / "test_planted.py").write_text(FAILS_ON_ONE_RANK)
    job = mpi_job(2, "-m", "pytest", "--with-mpi", "-p", "no:cacheprovider", tmp_path)
    assert job.returncode != 0
    assert "FAILED on rank 1 of 2" in job.stderr
    assert "the planted failure" in job.stderr


def test_a_hung_job_fails_and_leaves_no_rank_behind(mpi_job, tmp_path):
    with pytest.raises(pytest.fail.Exception, match="did not end within 3 s"):
        mpi_job(2, "-c", HANGS, tmp_path, timeout=3)
    ranks = [path.name for path in tmp_path.iterdir()]
    assert len(ranks) == 2
    deadline = time.monotonic() + 5
    while any(map(is_running, ranks)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
