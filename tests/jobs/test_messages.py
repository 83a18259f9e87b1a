"""The program's own messages give what they give on plain MPI."""

import pytest
from commands import LAUNCHER
from launch import PROGRAMS

pytestmark = pytest.mark.side_by_side


@pytest.mark.parametrize("level", ["multiple", "funneled"])
def test_every_form_gives_mpis_data_statuses_and_errors(mpi_job, tmp_path, level):
    def output(*launcher):
        job = mpi_job(3, *launcher, PROGRAMS / "messages.py", env={"MPI4PY_RC_THREAD_LEVEL": level})
        assert job.returncode == 0, job.stderr
        return job.stdout.splitlines()

    plain = output()
    assert len(plain) > 2000
    assert output(*LAUNCHER) == plain
    assert output(*LAUNCHER, "--profile", tmp_path / "job.json") == plain


def test_memory_of_an_abandoned_message_stays(mpi_job):
    job = mpi_job(2, *LAUNCHER, PROGRAMS / "abandoned_messages.py")
    assert job.returncode == 0, job.stderr
    assert job.stdout == "all arrived\n"
