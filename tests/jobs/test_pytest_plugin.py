import subprocess
import sys

import pytest

from hccl_mpi.executors.registry import names
from hccl_mpi.schedule.collectives import Collective

pytestmark = pytest.mark.side_by_side

PYTEST = ("-m", "pytest", "-p", "hccl_mpi.pytest_plugin", "-p", "no:cacheprovider")

# Each rank writes its outcomes to a file of its own.
CONFTEST = """\
from pathlib import Path
from mpi4py import MPI

WORLD = MPI.COMM_WORLD

def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        with Path(__file__).with_name(f"rank{WORLD.rank}").open("a") as file:
            print(report.head_line, report.outcome, "boom" in report.longreprtext, file=file)
"""

SUITE = """\
import pytest
from conftest import WORLD

def test_fails_while_the_others_wait():
    half = WORLD.Split(WORLD.rank // 2)
    assert WORLD.rank != 1, "boom"
    half.barrier()
    WORLD.barrier()

def test_fails_at_the_end(hccl_comm):
    hccl_comm.barrier()
    assert WORLD.rank != 2, "boom"

@pytest.fixture
def broken():
    assert WORLD.rank != 0, "boom"

def test_fails_in_a_fixture(broken):
    WORLD.barrier()

@pytest.mark.xfail
def test_expected_to_fail():
    assert WORLD.rank != 0
    WORLD.barrier()

def test_next():
    assert WORLD.allreduce(1) == 3 and WORLD.stats().calls

@pytest.mark.hccl(buffer_size=1 << 16)
@pytest.mark.hccl_each_engine
def test_engines(hccl_comm, request):
    assert hccl_comm.allreduce(1) == 3
    assert hccl_comm.stats().aicpu_calls == ("aicpu" in request.node.name)
    assert hccl_comm._session.options.buffer_size == 1 << 16

@pytest.mark.hccl_each_algorithm("bcast")
def test_algorithms(hccl_comm, request):
    assert f"[{hccl_comm.explain('Bcast', 8).executor}]" in request.node.name
    assert hccl_comm.bcast(WORLD.rank, 1) == 1
"""


def test_failures_on_one_rank_are_reported_on_all_and_the_suite_goes_on(mpi_job, tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_suite.py").write_text(SUITE)
    job = mpi_job(3, *PYTEST, "--hccl", tmp_path, timeout=120)
    assert job.returncode == 1, job.stdout + job.stderr
    for rank in range(3):
        lines = (tmp_path / f"rank{rank}").read_text().splitlines()
        outcomes = dict(line.split()[:2] for line in lines)
        assert list(outcomes.values())[:7] == [*["failed"] * 3, "skipped", *["passed"] * 3]
        assert lines[1] == "test_fails_at_the_end failed True"
        assert all(line.endswith("True") for line in lines[:3]), lines
        by_algorithm = {
            name: outcomes[f"test_algorithms[{name}]"] for name in names(Collective.BCAST)
        }
        assert by_algorithm["tree"] == "passed" and "failed" not in by_algorithm.values(), (
            job.stdout
        )


def test_it_is_inert_unless_asked_for(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    assert not {'mpi4py', 'hccl_mpi.drop_in', 'hccl_mpi.native'} & set(sys.modules)\n"
    )
    job = subprocess.run([sys.executable, *PYTEST, tmp_path], capture_output=True, timeout=60)
    assert job.returncode == 0, job.stdout


def test_many_communicators_resume_while_some_ranks_are_ahead(mpi_job, tmp_path):
    """Open MPI makes a communicator from a group by messages on its parent."""
    (tmp_path / "test_many.py").write_text(
        "import pytest\n"
        "from mpi4py import MPI\n"
        "WORLD = MPI.COMM_WORLD\n"
        "PAIRS = [WORLD.Split(WORLD.rank == each % 3) for each in range(12)]\n"
        "@pytest.mark.parametrize('turn', range(6))\n"
        "def test_fails(turn):\n"
        "    assert WORLD.rank != turn % 3\n"
    )
    job = mpi_job(3, *PYTEST, "--hccl", tmp_path, timeout=60)
    assert job.returncode == 1 and "6 failed" in job.stdout, job.stdout + job.stderr
