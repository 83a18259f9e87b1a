from launch import PROGRAMS


def test_every_collective_on_17_ranks(mpi_job):
    """Other rules apply from here on. ci/test-long goes further."""
    job = mpi_job(17, "-m", "mpi4py", PROGRAMS / "many_ranks.py", timeout=200)
    assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr


def test_set_up_sends_a_logarithmic_number_of_messages(mpi_job):
    job = mpi_job(5, "-m", "mpi4py", PROGRAMS / "set_up_messages.py")
    assert (job.returncode, job.stdout.count("counted")) == (0, 5), job.stdout + job.stderr
