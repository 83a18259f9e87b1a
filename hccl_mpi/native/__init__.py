"""The C extension. Importing it does not start MPI.

`lib` has the headers that csrc/build_extension.py lists. `entry` has the functions and types that
take Python objects.
"""

from types import ModuleType
from typing import Any, Protocol

from hccl_mpi.native._extension import ffi, lib

__all__ = ["BoundCall", "entry", "enum_names", "ffi", "lib"]

entry: Any = ModuleType("hccl_mpi._entry")
lib.hccl_add_entry(id(entry))


def enum_names(c_type: str) -> tuple[str, ...]:
    """By value, without the prefix and without the count that ends the enum."""
    names = ffi.typeof(c_type).elements
    return tuple(names[value].removeprefix("HCCL_") for value in range(len(names) - 1))


class BoundCall(Protocol):
    """See csrc/frontend/python/bound_call.c."""

    ended: bool
    failed: bool
    reason: int
    output_address: int

    def run(self) -> None: ...
    def wait(self) -> None: ...
    def forget_streams(self) -> None: ...
    def make_average(self) -> None: ...
    def set_timeout(self, seconds: float, /) -> None: ...
    def wait_at_most(self, seconds: float, /) -> bool: ...
    def sleep_a_while(self) -> bool: ...
    def poll(self) -> bool: ...
