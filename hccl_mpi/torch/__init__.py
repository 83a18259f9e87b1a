"""The back end "hccl_mpi" of torch.distributed. Importing this does not start MPI.

Under mpirun or srun it sets RANK and the other variables that torchrun would.
"""

from collections.abc import Mapping
from typing import Any

import torch

from hccl_mpi import torch_plugin
from hccl_mpi.torch.launchers import export_variables
from hccl_mpi.torch.starting import start_mpi

if not torch_plugin.register():
    raise ImportError(
        f"torch is {torch.__version__}, expected {torch_plugin.OLDEST_TORCH} or newer "
        "with torch.distributed"
    )
torch_plugin.serves_all_back_ends = True
export_variables()


def make_group(options: Any, request: Mapping[str, Any]) -> Any:
    """Only the group's members call it."""
    ranks = start_mpi(options)  # Most of our modules import mpi4py.MPI, so they must come later.

    from hccl_mpi.torch import groups

    return groups.make_group(options, ranks, request)
