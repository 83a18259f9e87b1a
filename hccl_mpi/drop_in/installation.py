"""`install()`. It never imports mpi4py.MPI itself: the program may yet set `mpi4py.rc`."""

import ctypes
import gc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hccl_mpi.drop_in.failure import end_job_on_exceptions
from hccl_mpi.drop_in.switches import wanted_summary

MPI_MODULE = "mpi4py.MPI"

_installed = False
_summary = ""


def install(summary: bool | str | None = None) -> None:
    """Puts `MPI.COMM_WORLD`, `MPI.COMM_SELF` and all that is made from them on this library.

    It is collective if MPI has started. With `summary`, rank 0 prints at exit what ran where;
    with "all", every rank does. HCCL_MPI_SUMMARY is the default.
    """
    global _installed, _summary
    _summary = wanted_summary(summary) or _summary
    if not _installed:
        end_job_on_exceptions()
    if MPI_MODULE in sys.modules:
        _take_over()
    elif not _installed:
        sys.meta_path.insert(0, _ImportWatcher())
    _installed = True


def _take_over(sets_up_now: bool = True) -> None:
    was_collecting = gc.isenabled()
    gc.disable()  # Imports make no garbage, and looking for it was a fifth of their time.
    try:
        from hccl_mpi.drop_in import replacements, summary
    finally:
        if was_collecting:
            gc.enable()
    if _summary:
        summary.print_at_exit(on_all_ranks=_summary == "all")
    replacements.replace(sets_up_now)


class _ImportWatcher:
    """Lets the usual finder and loader import mpi4py.MPI, and then takes over."""

    _searching = False
    _loader: Any = None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != MPI_MODULE or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        # If another library has started MPI, only some ranks may be importing mpi4py.
        was_started = ctypes.c_int()
        ctypes.CDLL(module.__spec__.origin).MPI_Initialized(ctypes.byref(was_started))
        self._loader.exec_module(module)
        sys.meta_path.remove(self)
        _take_over(sets_up_now=not was_started.value)
