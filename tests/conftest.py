"""Tests in mpi/ run on every rank of `mpiexec python -m pytest --with-mpi tests/mpi`.

Those in unit/ and jobs/ run in one plain process, and the latter start jobs through `mpi_job`.
torch_ranks/ and torch_jobs/ are like mpi/ and jobs/, but need torch: ci/check-torch runs them.
Those in gpu/ need a CUDA driver or its stand-in: ci/check-gpu runs them.
"""

import io
import sys
import time
from pathlib import Path

import launch
import pytest

MPI_TESTS = {Path(__file__).parent / name for name in ("mpi", "torch_ranks")}
ONLY_WHEN_NAMED = {Path(__file__).parent / name for name in ("gpu", "torch_jobs")}


@pytest.fixture(scope="session")
def mpi_job():
    return launch.mpi_job


def pytest_ignore_collect(collection_path, config):
    # Merely importing those tests would start MPI.
    if collection_path in MPI_TESTS and not config.getoption("--with-mpi"):
        return True
    if collection_path in ONLY_WHEN_NAMED and not config.getoption("file_or_dir"):
        return True
    return None


def pytest_sessionstart(session):
    config = session.config
    if config.getoption("--with-mpi"):
        from mpi4py import MPI

        config.pluginmanager.register(AbortOnFailure(MPI.COMM_WORLD))
        if MPI.COMM_WORLD.rank > 0:  # One progress report is enough.
            config.get_terminal_writer()._file = io.StringIO()


class AbortOnFailure:
    """Ends the job at any rank's first failure: its peers would wait for that rank for ever."""

    def __init__(self, world):
        self.world = world

    def pytest_runtest_logreport(self, report):
        if not report.failed:
            return
        heading = f"\nFAILED on rank {self.world.rank} of {self.world.size}: {report.nodeid}"
        captured = [f"--- {title}\n{text}" for title, text in report.sections]
        sys.stderr.write("\n".join([heading, report.longreprtext, *captured, ""]))
        sys.stderr.flush()
        time.sleep(0.2)  # mpiexec drops output that it has not yet forwarded.
        self.world.Abort(1)

    pytest_collectreport = pytest_runtest_logreport
