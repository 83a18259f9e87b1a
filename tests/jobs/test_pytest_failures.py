"""What the pytest plugin makes of deadlocks, and of ranks that fail while others wait."""

import shutil
import sys
from xml.etree import ElementTree

import pytest
from launch import PROGRAMS, run_job

pytestmark = pytest.mark.side_by_side

PYTEST = ("-m", "pytest", "-p", "hccl_mpi.pytest_plugin", "-p", "no:cacheprovider", "--tb=short")
LAUNCHER = "-m", "hccl_mpi"

# Each rank gets a log of its own, as under srun --output.
WITH_OWN_LOG = "sh", "-c", 'exec "$@" >> "$0${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"'


@pytest.fixture
def run_suite(tmp_path):
    def run(suite, *arguments, env=None):
        """Returns the ranks' logs, and the text of each test's trouble in the JUnit file."""
        shutil.copy(PROGRAMS / suite, tmp_path / "test_suite.py")
        junit = tmp_path / "junit.xml"
        options = "-o", "faulthandler_timeout=100", f"--junitxml={junit}"
        ranks = "mpiexec", "-n", 3, *WITH_OWN_LOG, tmp_path / "log", sys.executable
        job = run_job([*ranks, *arguments, *options, tmp_path], env, timeout=55)
        logs = [(tmp_path / f"log{rank}").read_text() for rank in range(3)]
        assert job.returncode != 0 and junit.exists(), logs[0] + job.stderr
        cases = ElementTree.parse(junit).iter("testcase")
        return logs, {
            case.get("name"): "".join(each.text for each in case if each.tag != "skipped")
            for case in cases
        }

    return run


def test_the_suite_goes_on_and_meets_nothing_of_its_failed_tests(run_suite):
    logs, troubles = run_suite("failing_suite.py", *LAUNCHER, "--summary", *PYTEST)
    booms = [name for name in troubles if "boom" in name]
    assert len(booms) == 11 and all("AssertionError: boom" in troubles[name] for name in booms)
    report = "rank 1 waits for rank 0, which has finished the test"
    assert report in troubles["test_deadlock_with_a_finished_rank"]
    for log in logs:
        assert "12 failed" in log and "1 xfailed" in log and "ERROR" not in log, log
        # Where CI is set, pytest's short summary repeats each message whole.
        failures = log.partition("short test summary info")[0]
        assert failures.count("E   AssertionError: boom") == len(booms), log
        assert report in failures, log


@pytest.mark.parametrize(
    ("test", "arguments", "expected"),
    [
        ("fence", PYTEST, ["DeadlockError", "Win.Fence"]),
        ("compiled_dup", (*LAUNCHER, *PYTEST), ["boom", "has finished the test"]),
        ("compiled_probe", (*LAUNCHER, *PYTEST), ["boom", "Probe(source=1"]),
        ("compiled_sleep", (*PYTEST, "--hccl", "--hccl-patience=2"), ["boom", "within 2 s"]),
        ("lone_ibarrier", PYTEST, ["boom", "collectives on MPI_COMM_WORLD"]),
    ],
)
def test_a_job_that_cannot_go_on_leaves_its_results(run_suite, test, arguments, expected):
    env = {"MPI4PY_RC_THREAD_LEVEL": "funneled"} if test == "fence" else None
    logs, troubles = run_suite("stuck_suite.py", *arguments, "-k", f"earlier or {test}", env=env)
    assert list(troubles) == ["test_earlier_pass", "test_earlier_failure", f"test_{test}"]
    assert not troubles["test_earlier_pass"] and "bang" in troubles["test_earlier_failure"]
    assert all(each in troubles[f"test_{test}"] for each in expected), troubles
    assert all(each in logs[0] for each in [*expected, "bang", "2 failed, 1 passed"]), logs[0]
