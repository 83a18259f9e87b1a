"""Under torchrun, its last rank fails in the first attempt."""

import os
import sys

import torch
import torch.distributed as dist

if __name__ == "__main__":
    dist.init_process_group("hccl_mpi")
    dist.all_reduce(total := torch.ones(99999))
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    if attempt == "0" and dist.get_rank() == dist.get_world_size() - 1:
        raise ValueError("the first attempt fails")
    dist.all_reduce(total)
    sys.stdout.write(f"attempt {attempt}: {total.mean():g}\n")
