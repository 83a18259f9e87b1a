"""Starting under mpirun and srun, or alone. test_torchrun.py has the other ways."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from launch import mpi_job, run_job
from starts import PROGRAMS, TIME_LIMIT, check_equals_gloo, supervise
from torch.multiprocessing import ProcessRaisedException

from hccl_mpi.runtime.machine import Share, cores_for_one_rank
from hccl_mpi.torch.launchers import own_place

START = "import torch, torch.distributed as dist, hccl_mpi.torch\n"
SRUN = {
    "SLURM_PROCID": "9",
    "SLURM_STEP_NUM_TASKS": "11",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "2",
    "SLURM_STEP_TASKS_PER_NODE": "4(x2),3",
}
HYDRA = {"PMI_RANK": "1", "PMI_SIZE": "5", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "2"}


def test_an_exception_on_one_rank_ends_the_job_with_its_traceback():
    program = """dist.init_process_group("hccl_mpi")
dist.recv(torch.zeros(1), 1) if dist.get_rank() == 0 else 1 / 0
"""
    job = mpi_job(2, "-c", START + program, timeout=TIME_LIMIT)
    assert job.returncode and "ZeroDivisionError" in job.stderr


def test_it_runs_without_threads_and_starts_twice_with_torchruns_variables():
    program = """import os, sys; assert "mpi4py.MPI" not in sys.modules
early = [int(os.environ[each]) for each in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="no port is needed")
for _ in range(2):
    dist.init_process_group("hccl_mpi")
    assert early == [dist.get_rank(), 2] * 2
    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item() == 2
    dist.destroy_process_group()
"""
    settings = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
    job = mpi_job(2, "-c", START + program, env=settings, timeout=TIME_LIMIT)
    assert job.returncode == 0, job.stderr


def test_without_the_import_only_our_name_changes_anything(installed):
    program = """import os, sys
os.environ.pop("OMP_NUM_THREADS", None)
import torch, torch.distributed as dist, pytest
torch.set_num_threads(64)
with pytest.raises(ValueError, match="RANK expected"):
    dist.init_process_group("gloo")
loaded = {name for name in sys.modules if name.startswith(("hccl_mpi.", "mpi4py"))}
assert loaded == {"hccl_mpi.torch_plugin", "hccl_mpi.version"} and "RANK" not in os.environ

dist.init_process_group("hccl_mpi")
assert os.environ["LOCAL_RANK"] == str(dist.get_rank())
dist.all_reduce(threads := torch.tensor(torch.get_num_threads()))
assert 3 <= threads <= max(3, os.cpu_count())
"""
    job = mpi_job(3, "-c", program, env=installed, timeout=TIME_LIMIT)
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_a_framework_trains_as_on_gloo(framework, installed):
    argv = PROGRAMS / "frameworks.py", framework, "hccl_mpi", "gloo"
    check_equals_gloo(mpi_job(2, *argv, env=installed, timeout=2 * TIME_LIMIT))


def test_one_process_alone_needs_no_launcher(tmp_path):
    def work(_):
        for given in {}, {"init_method": f"file://{tmp_path}/store", "rank": 0, "world_size": 1}:
            dist.init_process_group("hccl_mpi", **given)
            dist.all_reduce(total := torch.tensor(5))
            assert total == 5 and dist.get_world_size() == 1
            dist.destroy_process_group()
        sys.modules["mpi4py.MPI"].Finalize()

    supervise(work, 1)


def test_open_mpi_says_what_to_do_in_place_of_spawn(has_open_mpi, tmp_path):
    if not has_open_mpi:
        pytest.skip("this MPI can join them")

    def work(rank):
        dist.init_process_group("hccl_mpi", f"file://{tmp_path}/store", rank=rank, world_size=2)

    with pytest.raises(ProcessRaisedException, match=r"pip install mpich.*mpirun -n 2 python"):
        supervise(work, 2)


def test_with_no_mpi_the_error_says_what_to_install(tmp_path):
    def work(_):
        os.environ["MPI4PY_LIBMPI"] = str(tmp_path)
        dist.init_process_group("hccl_mpi")

    with pytest.raises(ProcessRaisedException, match=r"no MPI library.*pip install mpich"):
        supervise(work, 1)


def test_with_no_mpi_lightning_works_for_programs_that_do_not_name_us(installed, tmp_path):
    command = sys.executable, "-c", "import lightning; lightning.Trainer(logger=False)"
    job = run_job(command, installed | {"MPI4PY_LIBMPI": tmp_path}, TIME_LIMIT)
    assert job.returncode == 0, job.stderr


def test_the_mpirun_of_another_mpi_is_noticed(has_open_mpi):
    names = "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"
    if not has_open_mpi:
        names = [f"OMPI_COMM_WORLD_{each}" for each in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")]
    command = sys.executable, "-c", START + 'dist.init_process_group("hccl_mpi")'
    job = run_job(command, dict(zip(names, (0, 2, 0, 2), strict=True)), TIME_LIMIT)
    assert job.returncode and "rank 0 of 2, but it is rank 0 of 1" in job.stderr
    assert "use the mpirun of that" in job.stderr


@pytest.mark.parametrize(
    ("environment", "place"),
    [
        (SRUN, (9, 11, 1, 3)),
        (SRUN | {"PMI_RANK": "9", "PMI_SIZE": "11"}, (9, 11, 1, 3)),
        (SRUN | HYDRA, (1, 5, 0, 2)),
        (SRUN | {"TORCHELASTIC_RUN_ID": "none"}, None),
        (SRUN | {"SLURM_PTY_PORT": "1"}, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8", "SLURM_LOCALID": "0"}, None),
    ],
)
def test_slurms_variables_count_only_in_the_tasks_of_a_step(environment, place):
    assert own_place(environment) == place


@pytest.mark.parametrize(
    ("masks", "quota", "cores"),
    [
        ([range(12)] * 3, 99, 4),
        ([range(12)] * 3, 6.5, 2),
        ([range(2)] * 3, 99, 1),
        ([range(6), range(6), range(6, 12)], 99, 3),
        ([range(5), range(5, 6)], 99, 5),
    ],
)
def test_ranks_divide_their_cores_and_their_quota(masks, quota, cores):
    shares = [Share("here", frozenset(mask), "job", quota) for mask in masks]
    elsewhere = Share("there", frozenset(range(12)), "job", quota)
    assert cores_for_one_rank(shares[0], [*shares, elsewhere]) == cores
