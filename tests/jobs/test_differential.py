import pytest
from commands import LAUNCHER
from launch import PROGRAMS

pytestmark = pytest.mark.side_by_side


@pytest.mark.parametrize(
    ("ranks", "links", "options"),
    [(3, "auto", "--seed 0"), (3, "p2p", "--seed 3"), (4, "auto", "--seed 6 --any-level")],
)
def test_random_programs_give_numpys_results_or_errors(mpi_job, ranks, links, options):
    program = PROGRAMS / "differential.py", "--programs", 3, *options.split()
    job = mpi_job(ranks, *LAUNCHER, *program, env={"HCCL_MPI_LINKS": links}, timeout=30)
    assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr
