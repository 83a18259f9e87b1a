"""`install()`. It never imports mpi4py.MPI itself: the program may yet set `mpi4py.rc`."""

import atexit
import ctypes
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hccl_mpi.drop_in.failure import end_job, end_job_on_exceptions, exit_code
from hccl_mpi.drop_in.interposer import interpose
from hccl_mpi.drop_in.switches import wanted_profile, wanted_summary
from hccl_mpi.gc_pause import collection_paused
from hccl_mpi.runtime import interposition

MPI_MODULE = "mpi4py.MPI"

_installed = False
_summary = _profile = ""


def install(summary: bool | str | None = None) -> None:
    """Puts `MPI.COMM_WORLD`, `MPI.COMM_SELF` and all that is made from them on this library.

    It is collective if MPI has started. With `summary`, the job prints at its end where its time
    went; with "all", each rank's counts too. HCCL_MPI_SUMMARY is the default.
    """
    global _installed, _summary, _profile
    _summary = wanted_summary(summary) or _summary
    _profile = _profile or wanted_profile(None)
    if not _installed:
        end_job_on_exceptions()
    if MPI_MODULE in sys.modules:
        _take_over()
    elif not _installed:
        sys.meta_path.insert(0, _ImportWatcher())
    _installed = True


def install_for_all_languages(summary: str | None, profile: str | None) -> None:
    """The launcher's form. It comes before any library, so it can take compiled code's calls."""
    global _profile
    _profile = wanted_profile(profile)
    interpose(_after_init)
    install(summary)
    if _summary or _profile:
        atexit.register(_note_missing_summary, os.getpid())


def _after_init() -> None:
    """MPI_Init has returned, whoever called it."""
    if any(isinstance(each, _ImportWatcher) and each.is_importing for each in sys.meta_path):
        return
    try:
        importlib.import_module(MPI_MODULE)
        importlib.import_module("hccl_mpi.drop_in.replacements").set_up()
    except BaseException as error:  # The caller may be C, which could not pass it on.
        sys.excepthook(type(error), error, error.__traceback__)
        end_job(exit_code(error))
        os._exit(exit_code(error))


def _note_missing_summary(pid: int) -> None:
    fabric = sys.modules.get("hccl_mpi.runtime.fabric")
    if os.getpid() == pid and not (fabric and fabric.fabrics):
        why = interposition.why_not or "no MPI_Init was seen"
        print(f"hccl_mpi summary: no call ran here, because {why}", file=sys.stderr)


def _take_over(sets_up_now: bool = True) -> None:
    with collection_paused():
        from hccl_mpi.drop_in import replacements
        from hccl_mpi.runtime import profiling
    profiling.ask_for(profiling.Reports(_summary, _profile))
    replacements.replace(sets_up_now)


class _ImportWatcher:
    """Lets the usual finder and loader import mpi4py.MPI, and then takes over."""

    is_importing = False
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
        self.is_importing = True
        with collection_paused():  # Set-up also looks for one of its objects among the youngest.
            self._loader.exec_module(module)
            sys.meta_path.remove(self)
            _take_over(sets_up_now=not was_started.value)
