import subprocess
from pathlib import Path

import pytest
from cluster import cluster_job

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
ONE_SIDED = "-m", "mpi4py", HERE / "one_sided_cases.py"


def ran_up_to(job, last_case):
    assert job.returncode == 0, job.stdout + job.stderr
    assert last_case in job.stdout.split(), job.stdout + job.stderr


@pytest.mark.parametrize("links", ["auto", "p2p"])
def test_batches(mpi_job, links):
    job = mpi_job(3, "-m", "mpi4py", HERE / "batch_cases.py", env={"HCCL_MPI_LINKS": links})
    ran_up_to(job, "a_peer_that_has_left")


@pytest.mark.parametrize("ranks", [1, 3])
def test_one_sided_on_one_host(mpi_job, ranks):
    ran_up_to(mpi_job(ranks, *ONE_SIDED), "closing")


def test_one_sided_across_hosts():
    job = cluster_job("2,1", *ONE_SIDED)
    if "OpenRTE" in subprocess.run(["mpiexec", "--version"], capture_output=True, text=True).stdout:
        # Over TCP Open MPI 4 has only pt2pt, which refuses MPI_THREAD_MULTIPLE.
        assert "no one-sided component" in job.stdout, job.stdout + job.stderr
        advice = {"OMPI_MCA_osc": "pt2pt", "MPI4PY_RC_THREAD_LEVEL": "serialized"}
        job = cluster_job("2,1", *ONE_SIDED, env=advice)
    ran_up_to(job, "closing")


@pytest.mark.parametrize("example", ["halo_exchange.py", "gradient_overlap.py"])
def test_examples_check_their_answers(mpi_job, example):
    job = mpi_job(3, EXAMPLES / example, "--steps", 2)
    assert job.returncode == 0 and "matches" in job.stdout, job.stdout + job.stderr
