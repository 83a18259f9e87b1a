from pathlib import Path

import pytest
from cluster import cluster_job

PROGRAM = "-m", "mpi4py", Path(__file__).with_name("on_hosts.py")


@pytest.mark.parametrize(
    ("shape", "cyclic", "more"),
    [("2,2", False, ["rank_tables"]), ("2,2,2", True, []), ("3,2,1", False, ["peers"])],
    ids=["even", "round-robin", "uneven"],
)
def test_few_bytes_cross_the_network_and_results_are_right(shape, cyclic, more, tmp_path):
    checks = ["traffic", "results", "strict", *more]
    env = {"HCCL_MPI_LINKS": "auto"}
    job = cluster_job(shape, *PROGRAM, tmp_path, *checks, cyclic=cyclic, env=env, timeout=120)
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.split()[-len(checks) :] == checks


def test_strict_sums_on_one_host_have_the_same_bits(mpi_job, tmp_path):
    job = mpi_job(4, *PROGRAM, tmp_path, "strict")
    assert job.returncode == 0 and "strict" in job.stdout, job.stderr
