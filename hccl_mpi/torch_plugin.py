"""Registers the back end "hccl_mpi". Every `import torch` runs this, through an entry point.

So it imports nothing else, and does nothing more until a program names the back end.
"""

import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import FrameType
from typing import Any

NAME = "hccl_mpi"
OLDEST_TORCH = "2.10"

serves_all_back_ends = False  # After `import hccl_mpi.torch`, Gloo too gets its ranks from MPI.


@cache
def register() -> bool:
    """Returns whether this torch can have the back end."""
    import torch
    import torch.distributed as dist

    if torch.__version__ < OLDEST_TORCH or not dist.is_available():  # It compares as a version.
        return False
    dist.Backend.register_backend(NAME, _make_group, extended_api=True, devices=["cpu", "cuda"])
    dist.Backend._plugins = _Plugins(dist.Backend._plugins)
    _extend_rendezvous()
    sys.meta_path.insert(0, _LightningGuard())
    return True


class _Plugins(dict[str, Any]):
    """If these have any key, torch 2.10 leaves a "cpu:gloo" group without a default back end."""

    def keys(self) -> Any:
        return {name: each for name, each in self.items() if name != NAME.upper()}.keys()


def _make_group(options: Any, _backend_options: Any) -> Any:
    return import_module("hccl_mpi.torch").make_group(options, sys._getframe(1).f_locals)


def _extend_rendezvous() -> None:
    """torch looks for MASTER_ADDR before it turns to the back end, and mpirun does not set that."""
    handlers = import_module("torch.distributed.rendezvous")._rendezvous_handlers
    torchs_own = handlers["env"]

    def handler(url: str, **options: Any) -> Any:
        backends = (each.f_locals.get("backend") for each in _callers("init_process_group"))
        if serves_all_back_ends or NAME in str(next(backends, "")):
            return import_module("hccl_mpi.torch.rendezvous").rendezvous(torchs_own, url, **options)
        return torchs_own(url, **options)

    handlers["env"] = handler


class _LightningGuard:
    """Lightning imports mpi4py.MPI to see whether mpirun has started it. If not, that would make
    each process an MPI job of its own for good. It takes an ImportError for a no."""

    def find_spec(self, name: str, *place: Any) -> Any:
        if name != "mpi4py.MPI" or not _lightning_asks():
            return None
        if _strategy_is_ours():
            launchers = import_module("hccl_mpi.torch.launchers")
            if not launchers.has_started_job(os.environ) or os.environ.get("WORLD_SIZE") == "1":
                raise ImportError("no mpirun has started this process")
        finders = [it for it in sys.meta_path if it is not self and hasattr(it, "find_spec")]
        specs = (each.find_spec(name, *place) for each in finders)
        try:
            return next(filter(None, specs), None)
        except RuntimeError as error:  # We have brought mpi4py, perhaps to a machine with no MPI.
            raise ImportError(error) from error


def _lightning_asks() -> bool:
    return any("lightning" in each.f_globals.get("__name__", "") for each in _callers("detect"))


def _strategy_is_ours() -> bool:
    strategies = (each.f_locals.get("strategy") for each in _callers("__init__"))
    return any(NAME in str(getattr(each, "process_group_backend", "")) for each in strategies)


def _callers(function: str) -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame:
        if frame.f_code.co_name == function:
            yield frame
        frame = frame.f_back
