"""Starts the fault programs beside this file. They mostly wait, so several run at once."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import cluster_job
from launch import mpi_job

HERE = Path(__file__).parent
# Links, engine, and which half of the scenarios is made with nonblocking calls.
SETTINGS = [("auto", "host", 0), ("auto", "aicpu", 1), ("p2p", "host", 1), ("p2p", "aicpu", 0)]


def run_together(*jobs):
    """Each job is (ranks, arguments, environment)."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda job: mpi_job(job[0], *job[1], env=job[2], timeout=120), jobs))


def program(name, *arguments):
    return "-m", "mpi4py", HERE / f"{name}.py", *arguments


def assert_passed(*jobs):
    for job in jobs:
        assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr


@pytest.mark.parametrize("name", ["mismatches", "absences"])
def test_scenarios_on_both_links_and_engines(name):
    jobs = [
        (4, program(name, turn), {"HCCL_MPI_LINKS": links, "HCCL_OP_EXPANSION_MODE": engine})
        for links, engine, turn in SETTINGS
    ]
    assert_passed(*run_together(*jobs))


def test_random_programs_agree_with_numpy():
    small_tags = program("random_programs", "--small-tags", "--seed", 1, "--steps", 150)
    assert_passed(*run_together((5, program("random_programs"), {}), (3, small_tags, {})))


def test_a_million_calls_keep_memory_flat():
    assert_passed(mpi_job(2, *program("million_calls"), timeout=120))


def test_a_stopped_rank_is_named_and_can_rejoin():
    assert_passed(mpi_job(3, *program("outages", "stop")))


def test_a_cut_link_times_out_and_can_be_mended():
    assert_passed(cluster_job("1,1", *program("outages", "cut")))


DISAGREED = "ranks disagreed in calls that no one waited for"
# What a job that fails must print; None for one that succeeds.
ENDINGS = {
    "uncaught": "MismatchError: ranks disagree in call 1",
    "uncaught under mpi4py": "",  # Its MPI_Abort may cut the output short.
    "caught": None,
    "finalized": None,
    "early_exit": None,
    "calls_left_in_flight": None,
    "uncaught_while_another_is_in_mpi": "MismatchError: ranks disagree in call 1",
    "timeout_with_a_rank_that_never_ends": "",
    "all_are_root_in_the_last_call": f"{DISAGREED}; rank",
    "all_are_root_and_then_free": DISAGREED,
    "killed": "",
    "funneled": None,
    "settings": None,
}


@pytest.fixture(scope="module")
def endings():
    def arguments(name):
        plain = HERE / "endings.py", name.split()[0]
        return ("-m", "mpi4py", *plain) if "mpi4py" in name else plain

    jobs = run_together(*((3, arguments(name), {}) for name in ENDINGS))
    return dict(zip(ENDINGS, jobs, strict=True))


@pytest.mark.parametrize("name", ENDINGS)
def test_a_job_ends_without_hanging(endings, name):
    job, complaint = endings[name], ENDINGS[name]
    assert (job.returncode == 0) == (complaint is None), job.stderr
    assert (complaint or "") in job.stderr
    assert "AssertionError" not in job.stderr
