"""Importing this registers the back end "hccl_mpi" of torch.distributed. It does not start MPI."""

import sys
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from hccl_mpi.torch.rendezvous import take_ranks_from_mpi

OLDEST_TORCH = "2.10"


@cache
def register() -> None:
    """torch calls it too, through the package's entry point."""
    if torch.__version__ < OLDEST_TORCH:  # It compares as a version.
        raise ImportError(f"torch is {torch.__version__}, expected {OLDEST_TORCH} or newer")
    dist.Backend.register_backend(
        "hccl_mpi", _make_group, extended_api=True, devices=["cpu", "cuda"]
    )
    take_ranks_from_mpi()


def _make_group(options: Any, _backend_options: Any) -> Any:
    # After install() this import loads our modules, so it must come before them.
    import mpi4py.MPI  # noqa: F401

    from hccl_mpi.torch.groups import make_group

    return make_group(options, sys._getframe(1).f_locals)


register()
