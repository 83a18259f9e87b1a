import subprocess
import sys

import pytest
from commands import LAUNCHER
from launch import EXAMPLES


@pytest.mark.parametrize("example", ["halo_exchange.py", "gradient_overlap.py"])
def test_examples_check_their_answers(mpi_job, example):
    job = mpi_job(3, EXAMPLES / example, "--steps", 2)
    assert job.returncode == 0 and "matches" in job.stdout, job.stdout + job.stderr


def test_the_gpu_solver_with_numpy(mpi_job):
    job = mpi_job(3, *LAUNCHER, EXAMPLES / "gpu_solver.py", "--cpu", "--rows", 8)
    assert "24 x 24 points: converged" in job.stdout, job.stdout + job.stderr


def test_the_swing_example(mpi_job):
    job = mpi_job(4, EXAMPLES / "swing_allreduce.py")
    assert job.stdout == "swing gave the right sums on 4 ranks\n", job.stderr


def test_the_example_with_a_late_rank(mpi_job):
    job = mpi_job(2, *LAUNCHER, "--summary", EXAMPLES / "late_rank.py", "--steps", 30)
    assert "0.500" in job.stdout and "late: rank 1 " in job.stderr, job.stdout + job.stderr


def test_the_table_of_planning_costs():
    command = [sys.executable, EXAMPLES / "plan_time.py", "--ranks", "16", "40"]
    rows = subprocess.check_output(command, text=True, timeout=120).splitlines()[2:]
    assert len(rows) == 16 and all(len(row.split()) == 7 for row in rows)
