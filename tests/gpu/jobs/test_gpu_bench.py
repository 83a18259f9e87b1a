"""`bench --device cuda`. No test depends on which side is faster."""

import re

import pytest
from gpu_arrays import IS_STAND_IN

from hccl_mpi.schedule.collectives import Collective

BENCH = ("-m", "hccl_mpi.cli", "bench", "--device", "cuda", "-n", 1, "-t", 0.01)


@pytest.mark.parametrize("flags", [[], ["--in-place"]])
def test_every_collective_is_checked_on_both_paths(mpi_job, flags):
    paths = "--gpu-path", "staged", "--gpu-path", "direct"
    job = mpi_job(2, *BENCH, "all", "--sizes", "600K", *paths, *flags, timeout=60)
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.count(" ok ") == 2 * len(Collective)
    assert re.search(r"^Allreduce .* ok +\[gpu_path=direct\] direct/gpu$", job.stdout, re.M)
    assert not re.search(r"staged\] direct", job.stdout)


def test_gloo_is_checked_too(mpi_job):
    pytest.importorskip("torch", minversion="2.13")
    job = mpi_job(2, *BENCH, "all", "--sizes", "1K", "--gloo", timeout=90)
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.count(" ok ") == len(Collective)


@pytest.mark.skipif(not IS_STAND_IN, reason="a GPU has times")
def test_the_stand_in_gives_no_times(mpi_job, tmp_path):
    heading, row = mpi_job(2, *BENCH, "--sizes", "1K").stdout.splitlines()
    assert "stand-in" in heading
    assert row.split()[:-1] == ["Allreduce", "float32", "sum", "1", "KiB", "ok"]
    job = mpi_job(2, *BENCH, "-J", tmp_path / "times.json")
    assert job.returncode == 2 and "no times" in job.stderr and not any(tmp_path.iterdir())


def test_without_a_gpu_it_says_so(mpi_job):
    job = mpi_job(2, *BENCH, env={"CUDA_VISIBLE_DEVICES": ""})
    assert job.returncode == 2 and "no GPU for rank 0: cuInit" in job.stderr
