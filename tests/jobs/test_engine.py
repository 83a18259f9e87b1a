"""What MPI lets a program do, and the engine must too."""

import os

import pytest
from launch import PROGRAMS, mpi_job
from scenarios import assert_passed, play, scenarios_of

PROGRAM = "engine_cases.py"
# Links and thread level. Below "multiple" no thread helps a rank that is inside MPI.
SETTINGS = [("auto", "multiple"), ("auto", "funneled"), ("p2p", "funneled")]


@pytest.fixture(scope="module", params=SETTINGS, ids="-".join)
def outcomes(request):
    links, level = request.param
    env = {"HCCL_MPI_LINKS": links, "MPI4PY_RC_THREAD_LEVEL": level}
    return play(
        lambda names: mpi_job(3, "-m", "mpi4py", PROGRAMS / PROGRAM, 0, *names, env=env),
        scenarios_of(PROGRAM),
    )


@pytest.mark.parametrize("name", scenarios_of(PROGRAM))
def test_case(outcomes, name):
    assert_passed(outcomes, name)


def test_failed_calls_use_nothing_up():
    # Over TCP, Intel MPI stops at 128 unreceived messages.
    tcp = {"I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    env = tcp if "I_MPI_ROOT" in os.environ else {}
    job = mpi_job(2, "-m", "mpi4py", PROGRAMS / "failed_dups.py", env=env)
    assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr
