"""What the Python that `hccl-mpi run` starts inside a compiled program does."""

import ctypes
import importlib.util
import os
import signal  # noqa: F401  Its first import takes SIGINT, which only now is given back.
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hccl_mpi.drop_in import interposer
from hccl_mpi.drop_in.switches import FILES_VARIABLE, wanted_profile, wanted_summary
from hccl_mpi.gc_pause import collection_paused


def start() -> None:
    files = os.environ.pop(FILES_VARIABLE, "").splitlines()
    mpi_library = os.fsdecode(interposer.library().hccl_mpi_library())
    with collection_paused(), _variables(MPI4PY_LIBMPI=mpi_library, MPI4PY_RC_ERRORS="default"):
        if _mpi4py_is_for_another_mpi(mpi_library):
            why = f"mpi4py is built for another MPI than {mpi_library}"
            interposer.library().hccl_decline(os.fsencode(why), b"")
        else:
            interposer.library().hccl_inspect_libraries()
            _set_up(files)


def _set_up(files: list[str]) -> None:
    from mpi4py import MPI

    from hccl_mpi.drop_in.failure import end_job
    from hccl_mpi.errors import HcclError
    from hccl_mpi.runtime import interposition, profiling
    from hccl_mpi.runtime.bootstrap import open_session
    from hccl_mpi.runtime.config_exchange import JobStaysWithMpi

    for path in files:
        importlib.import_module("runpy").run_path(path)
    profiling.ask_for(profiling.Reports(wanted_summary(None), wanted_profile(None)))
    interposer.offer_to_serve()
    interposition.is_needed = True
    try:
        for comm in MPI.COMM_WORLD, MPI.COMM_SELF:
            open_session(comm, {})
    except JobStaysWithMpi:
        pass
    except HcclError as error:
        print(f"hccl_mpi: {error}", file=sys.stderr)
        end_job(2)
        os._exit(2)
    interposition.is_needed = False


def _mpi4py_is_for_another_mpi(mpi_library: str) -> bool:
    """Its calls would reach the program's MPI with the other's handles."""
    spec = importlib.util.find_spec("mpi4py.MPI")
    assert spec
    own, programs = (ctypes.CDLL(path).PMPI_Init for path in (spec.origin, mpi_library))
    return ctypes.cast(own, ctypes.c_void_p).value != ctypes.cast(programs, ctypes.c_void_p).value


@contextmanager
def _variables(**values: str) -> Iterator[None]:
    """The program and its children must not see them."""
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(earlier)
