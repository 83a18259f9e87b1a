import sys

from launch import EXAMPLES, mpi_job, run_job

TRAINING = EXAMPLES / "torch_training.py"
START = "import torch, torch.distributed as dist, hccl_mpi.torch\n"


def test_torchrun_is_refused_with_the_command_to_use():
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    job = run_job([sys.executable, *torchrun, TRAINING], {}, 90)
    assert job.returncode and "mpirun -n 2 python" in job.stderr and "right" not in job.stdout


def test_an_exception_on_one_rank_ends_the_job_with_its_traceback():
    program = """dist.init_process_group("hccl_mpi")
dist.recv(torch.zeros(1), 1) if dist.get_rank() == 0 else 1 / 0
"""
    job = mpi_job(2, "-c", START + program)
    assert job.returncode and "ZeroDivisionError" in job.stderr


def test_it_runs_without_threads_and_starts_twice():
    program = """import sys; assert "mpi4py.MPI" not in sys.modules
for _ in range(2):
    dist.init_process_group("hccl_mpi")
    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item() == 2
    dist.destroy_process_group()
"""
    job = mpi_job(2, "-c", START + program, env={"MPI4PY_RC_THREAD_LEVEL": "funneled"})
    assert job.returncode == 0, job.stderr
