"""Where torch and its libraries expect one of the back ends that come with torch."""

import sys
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from hccl_mpi.native import lib
from hccl_mpi.torch_plugin import NAME


def adapt() -> None:
    """Once, as the first group is made."""
    _keep_works_of_join()
    # ShardedTensor would move its shards to any other device that the back end names.
    if not lib.hccl_host_has_devices():
        dist.Backend.backend_capability[NAME] = ["cpu"]
    _tell_ignite()
    sys.meta_path.insert(0, _IgniteWatcher())


def _tell_ignite() -> None:
    """It wraps a model in DDP only for three names, and else lets the ranks drift apart."""
    if names := sys.modules.get("ignite.distributed.comp_models.native"):
        vars(names)["MPI"] = NAME


class _IgniteWatcher:
    """For an import of Ignite after the first group. It finds no module itself."""

    def find_spec(self, name: str, *_: object) -> None:
        if name.startswith("ignite."):
            _tell_ignite()


def _keep_works_of_join() -> None:
    """DDP keeps only the C++ half of such a Work, which alone would never end."""
    set_work = dist.Reducer._set_forward_pass_work_handle
    kept: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def keep_and_set_work(reducer: Any, work: Any, *rest: Any) -> None:
        kept[reducer] = work
        set_work(reducer, work, *rest)

    dist.Reducer._set_forward_pass_work_handle = keep_and_set_work
