import subprocess
from functools import partial

import pytest
from cluster import cluster_job
from launch import PROGRAMS, mpi_job
from scenarios import assert_passed, play, scenarios_of

pytestmark = pytest.mark.side_by_side

BATCH_CASES, ONE_SIDED_CASES = scenarios_of("batch_cases.py"), scenarios_of("one_sided_cases.py")
BATCHES = "-m", "mpi4py", PROGRAMS / "batch_cases.py", 0
ONE_SIDED = "-m", "mpi4py", PROGRAMS / "one_sided_cases.py", 0


@pytest.fixture(scope="module", params=["auto", "p2p"])
def batches(request):
    env = {"HCCL_MPI_LINKS": request.param}
    return play(lambda names: mpi_job(3, *BATCHES, *names, env=env), BATCH_CASES)


@pytest.mark.parametrize("name", BATCH_CASES)
def test_batches(batches, name):
    assert_passed(batches, name)


def start_on_two_hosts():
    if "OpenRTE" not in subprocess.check_output(["mpiexec", "--version"], text=True):
        return partial(cluster_job, "2,1")
    # Over TCP Open MPI 4 has only pt2pt, which refuses MPI_THREAD_MULTIPLE.
    job = cluster_job("2,1", *ONE_SIDED)
    assert "no one-sided component" in job.stdout, job.stdout + job.stderr
    advice = {"OMPI_MCA_osc": "pt2pt", "MPI4PY_RC_THREAD_LEVEL": "serialized"}
    return partial(cluster_job, "2,1", env=advice)


@pytest.fixture(scope="module", params=[1, 3, "two hosts"])
def one_sided(request):
    is_local = isinstance(request.param, int)
    start = partial(mpi_job, request.param) if is_local else start_on_two_hosts()
    return play(lambda names: start(*ONE_SIDED, *names), ONE_SIDED_CASES)


@pytest.mark.parametrize("name", ONE_SIDED_CASES)
def test_one_sided(one_sided, name):
    assert_passed(one_sided, name)
