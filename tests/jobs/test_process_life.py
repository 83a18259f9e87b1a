import pytest
from launch import PROGRAMS

LIFE = PROGRAMS / "process_life.py"
FIND_MPI = """
from mpi4py import MPI
print(next(line.split()[-1] for line in open("/proc/self/maps") if "/libmpi." in line))
"""


def assert_done(job):
    assert job.returncode == 0 and job.stdout.count("done") == 2, job.stdout + job.stderr


@pytest.mark.parametrize(
    "name",
    [
        "collectives_in_a_globals_finalizer",
        "children_forked_during_calls",
        "a_forked_child_that_raises",
    ],
)
def test_under_the_launcher(mpi_job, name):
    assert_done(mpi_job(2, "-m", "hccl_mpi", LIFE, name, timeout=20))


def test_a_collective_in_an_early_callback_of_finalize(mpi_job):
    assert_done(mpi_job(2, LIFE, "a_collective_in_an_early_callback_of_finalize", timeout=20))


def test_only_one_rank_imports_mpi4py_after_another_library_has_started_mpi(mpi_job):
    library = mpi_job(1, "-c", FIND_MPI).stdout.strip()
    name = "only_one_rank_imports_mpi4py"
    assert_done(mpi_job(2, "-m", "hccl_mpi", LIFE, name, library, timeout=20))


def test_set_up_times_out(mpi_job):
    assert "done" in mpi_job(2, LIFE, "set_up_times_out", timeout=20).stdout
