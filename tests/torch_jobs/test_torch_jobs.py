import json
import re

import pytest
from launch import EXAMPLES, mpi_job

TRAINING = EXAMPLES / "torch_training.py"
START = "import torch, torch.distributed as dist, hccl_mpi.torch\n"


@pytest.mark.parametrize("launcher", [[], ["-m", "hccl_mpi"]])
def test_the_example_learns_and_has_a_summary_and_a_trace(launcher, tmp_path):
    settings = {"HCCL_MPI_SUMMARY": 1, "HCCL_MPI_TRACE": tmp_path / "trace.json"}
    job = mpi_job(2, *launcher, TRAINING, env=settings)
    assert job.returncode == 0, job.stderr
    assert re.search(r"step 100: (9\d|100)% right", job.stdout)
    assert re.search(r"Allreduce +104 ", job.stderr)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(each["name"] == "Allreduce" for each in events) == 2 * 104


def test_join_may_divide_by_the_ranks_that_still_train():
    program = """dist.init_process_group("hccl_mpi")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
with model.join(divide_by_initial_world_size=False):
    for _ in range(1 + dist.get_rank()):
        model.zero_grad()
        model(torch.ones(1)).backward()
        assert model.module.weight.grad == 1
"""
    job = mpi_job(2, "-c", START + program)
    assert job.returncode == 0, job.stderr


def test_a_sharded_tensor_is_gathered_on_the_processor():
    program = """from torch.distributed._shard import sharded_tensor, sharding_spec
dist.init_process_group("hccl_mpi")
shards = sharded_tensor.ones(sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), 4)
shards.gather(0, None if dist.get_rank() else (whole := torch.zeros(4)))
assert dist.get_rank() or whole.all()
"""
    job = mpi_job(2, "-c", START + program)
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize("early", ["import ignite", ""])
def test_ignite_keeps_the_ranks_models_alike(early):
    program = f"""{early}
dist.init_process_group("hccl_mpi")
import ignite.distributed as idist
model = idist.auto_model(torch.nn.Linear(1, 1, bias=False))
model(torch.ones(1) * dist.get_rank()).backward()
assert next(model.parameters()).grad == 0.5
"""
    job = mpi_job(2, "-c", START + program)
    assert job.returncode == 0, job.stderr


def test_a_forked_child_leaves_the_store_alone():
    program = """import atexit, os
dist.init_process_group("hccl_mpi")
if not os.fork():
    atexit._clear()  # As multiprocessing does from Python 3.13 on.
    os._exit(0)
os.wait()
dist.barrier()
dist.barrier(dist.new_group(backend="gloo"))
"""
    job = mpi_job(2, "-c", START + program)
    assert job.returncode == 0, job.stderr


def test_a_back_end_for_each_device_parses_and_strict_sums_apply():
    program = """dist.init_process_group("cpu:hccl_mpi,cuda:nccl")
dist.all_reduce(total := torch.full((99999,), [1e8, 1.0, -1e8][dist.get_rank()]))
assert not total.any()
"""
    job = mpi_job(3, "-c", START + program, env={"HCCL_DETERMINISTIC": "strict"})
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("dist.recv(torch.zeros(1), 1)", "rank 1 did not send the message with tag 0 before it"),
        ("dist.new_group(timeout=timedelta(seconds=1))", "not all of ranks 0-1 made the group"),
    ],
)
def test_a_rank_that_exits_early_hangs_no_other(call, words):
    program = f"""from datetime import timedelta
dist.init_process_group("hccl_mpi")
{call} if dist.get_rank() == 0 else exit()
"""
    job = mpi_job(2, "-c", START + program)
    assert job.returncode and words in job.stderr


def test_a_deadlock_of_a_message_and_a_collective_is_named_by_its_lines():
    program = """dist.init_process_group("hccl_mpi")
if dist.get_rank() == 0:
    dist.recv(torch.zeros(1), 1, tag=3)
dist.all_reduce(torch.ones(1))
"""
    job = mpi_job(2, "-c", START + program, timeout=60)
    assert job.returncode and "DeadlockError: deadlock: ranks 0-1" in job.stderr, job.stderr
    assert re.search(r"rank 0 .*source=1, tag=3.* <string>:4 ", job.stderr), job.stderr
    assert re.search(r"rank 1 +Allreduce.* <string>:5 ", job.stderr), job.stderr
