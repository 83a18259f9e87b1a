from launch import PROGRAMS


def test_random_legal_programs_give_what_mpi_gives(mpi_job):
    job = mpi_job(3, "-m", "mpi4py", PROGRAMS / "differential.py", timeout=120)
    assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr
