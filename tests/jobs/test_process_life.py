import pytest
from launch import PROGRAMS

pytestmark = pytest.mark.side_by_side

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


@pytest.mark.parametrize(
    "name",
    [
        "a_collective_in_an_early_callback_of_finalize",
        "a_call_on_a_communicator_from_a_callback_of_its_free",
        "a_call_on_comm_self_from_a_callback_of_finalize",
    ],
)
def test_calls_from_the_callbacks_of_attributes(mpi_job, name):
    assert_done(mpi_job(2, LIFE, name, timeout=20))


def test_only_one_rank_imports_mpi4py_after_another_library_has_started_mpi(mpi_job):
    library = mpi_job(1, "-c", FIND_MPI).stdout.strip()
    name = "only_one_rank_imports_mpi4py"
    assert_done(mpi_job(2, "-m", "hccl_mpi", LIFE, name, library, timeout=20))


def test_set_up_times_out(mpi_job):
    job = mpi_job(2, LIFE, "set_up_times_out", timeout=20)
    assert job.returncode and "not all ranks came within 0.2 s" in job.stderr


def test_a_rank_that_is_too_late_for_set_up_raises_too_and_all_may_try_again(mpi_job):
    assert_done(mpi_job(2, LIFE, "a_rank_is_too_late_for_set_up", timeout=20))


def test_no_thread_can_start(mpi_job):
    assert_done(mpi_job(2, LIFE, "no_thread_can_start", timeout=20))


def needs(mpi_job, statement):
    """Skips the test where plain mpi4py fails too."""
    if mpi_job(1, "-c", f"import sys; from mpi4py import MPI; {statement}").returncode:
        pytest.skip(f"this MPI cannot do {statement}")


def test_a_program_that_uses_only_a_session(mpi_job):
    needs(mpi_job, "MPI.Session.Init().Finalize()")
    assert_done(mpi_job(2, LIFE, "only_a_session", timeout=20))


SPAWN = "MPI.COMM_SELF.Spawn(sys.executable, ['-c', 'from mpi4py import MPI'], 1)"


def test_a_merged_child_ends_before_its_parent(mpi_job):
    needs(mpi_job, SPAWN)
    assert_done(mpi_job(1, LIFE, "a_merged_child_ends_before_its_parent", timeout=20))


def test_a_spawning_rank_that_raises_ends_the_job(mpi_job):
    needs(mpi_job, SPAWN)
    # Open MPI 5 ends a job that has spawned on no kind of failure, not even on MPI_Abort.
    needs(mpi_job, "assert MPI.get_vendor()[0] != 'Open MPI' or MPI.get_vendor()[1] < (5,)")
    job = mpi_job(1, "-m", "hccl_mpi", LIFE, "a_spawning_rank_raises", timeout=20)
    assert job.returncode and "ValueError: the parent's" in job.stderr
