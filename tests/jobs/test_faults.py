"""Starts the programs that stage faults. They mostly wait, so several run at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import cluster_job
from launch import PROGRAMS, mpi_job
from scenarios import assert_passed, play, scenarios_of

# Links, engine, and which half of the scenarios is made with nonblocking calls.
SETTINGS = [("auto", "host", 0), ("auto", "aicpu", 1), ("p2p", "host", 1), ("p2p", "aicpu", 0)]


def run_together(*jobs):
    """Each job is (ranks, arguments, environment)."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda job: mpi_job(job[0], *job[1], env=job[2], timeout=120), jobs))


def program(name, *arguments):
    return "-m", "mpi4py", PROGRAMS / f"{name}.py", *arguments


def assert_all_passed(*jobs):
    for job in jobs:
        assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr


def play_in_every_setting(name):
    scenarios = scenarios_of(f"{name}.py")  # Python 3.11's parser is not safe in threads.

    def play_in(setting):
        links, engine, turn = setting
        env = {"HCCL_MPI_LINKS": links, "HCCL_OP_EXPANSION_MODE": engine}
        return play(
            lambda names: mpi_job(4, *program(name, turn, *names), env=env, timeout=120),
            scenarios,
        )

    with ThreadPoolExecutor(len(SETTINGS)) as pool:
        return dict(zip(SETTINGS, pool.map(play_in, SETTINGS), strict=True))


@pytest.fixture(scope="module")
def mismatches():
    return play_in_every_setting("mismatches")


@pytest.fixture(scope="module")
def absences():
    return play_in_every_setting("absences")


in_every_setting = pytest.mark.parametrize("setting", SETTINGS, ids=lambda each: "-".join(each[:2]))


@in_every_setting
@pytest.mark.parametrize("name", scenarios_of("mismatches.py"))
def test_mismatch(mismatches, name, setting):
    assert_passed(mismatches[setting], name)


@in_every_setting
@pytest.mark.parametrize("name", scenarios_of("absences.py"))
def test_absence(absences, name, setting):
    assert_passed(absences[setting], name)


def test_random_programs_agree_with_numpy():
    small_tags = program("random_programs", "--small-tags", "--seed", 1, "--steps", 150)
    assert_all_passed(*run_together((5, program("random_programs"), {}), (3, small_tags, {})))


def test_a_mismatch_is_found_however_few_bits_a_tag_has():
    assert_all_passed(mpi_job(2, *program("small_tags")))


def test_a_million_calls_keep_memory_flat():
    assert_all_passed(mpi_job(2, *program("million_calls"), timeout=120))


def test_a_stopped_rank_is_named_and_can_rejoin():
    assert_all_passed(mpi_job(3, *program("outages", "stop")))


def test_a_cut_link_times_out_and_can_be_mended():
    assert_all_passed(cluster_job("1,1", *program("outages", "cut")))


DISAGREED = "ranks disagreed in calls that no one waited for"
MISMATCH = "MismatchError: ranks disagree in call 1"
# What a job that fails must print, or write to its file; None for one that succeeds.
ENDINGS = {
    "uncaught": MISMATCH,
    "uncaught under mpi4py": MISMATCH,
    "caught": None,
    "caught_and_kept_as_pytest_does": None,
    "finalized": None,
    "early_exit": None,
    "calls_left_in_flight": None,
    "uncaught_while_another_is_in_mpi": MISMATCH,
    "timeout_with_a_rank_that_never_ends": "rank 2 did not come",
    "all_are_root_in_the_last_call": f"{DISAGREED}; rank",
    "all_are_root_and_then_free": DISAGREED,
    "killed": "rank 2 is killed in a call",
    "funneled": None,
    "settings": None,
}


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("endings")

    def arguments(name):
        (directory / name).touch()
        plain = PROGRAMS / "endings.py", name.split()[0], directory / name
        return ("-m", "mpi4py", *plain) if "mpi4py" in name else plain

    jobs = run_together(*((3, arguments(name), {}) for name in ENDINGS))
    return {
        name: (job.returncode, job.stderr + (directory / name).read_text())
        for name, job in zip(ENDINGS, jobs, strict=True)
    }


@pytest.mark.parametrize("name", ENDINGS)
def test_a_job_ends_without_hanging(endings, name):
    (code, output), complaint = endings[name], ENDINGS[name]
    assert "AssertionError" not in output
    if complaint is None:
        assert code == 0, output
    else:
        assert code != 0 and complaint in output, output
