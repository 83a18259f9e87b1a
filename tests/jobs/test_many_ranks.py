from launch import PROGRAMS


def test_every_collective_on_17_ranks(mpi_job):
    """Other rules apply from here on. ci/test-long goes further."""
    job = mpi_job(17, "-m", "mpi4py", PROGRAMS / "many_ranks.py", timeout=200)
    assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr
