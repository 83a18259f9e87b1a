"""The functions and types of csrc/python, which cffi cannot pass Python objects to."""

from types import ModuleType
from typing import Any, Protocol

from hccl_mpi._native import lib

native: Any = ModuleType("hccl_mpi._entry")
lib.hccl_add_entry(id(native))


class BoundCall(Protocol):
    """See csrc/python/bound_call.c."""

    ended: bool
    failed: bool

    def run(self) -> None: ...
    def wait(self) -> None: ...
    def poll(self) -> bool: ...
