"""Every rank pays for every import, so a plain job must not load what it does not use."""

import pytest
from launch import mpi_job

pytestmark = pytest.mark.side_by_side

PLAIN_JOB = """\
import sys
import numpy as np
from mpi4py import MPI
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, np.ones(1024))
if MPI.COMM_WORLD.rank == 0:
    print(*sys.modules)
"""

UNUSED = {
    "difflib",
    "fractions",
    "hashlib",
    "hccl_mpi.algorithms.ahc",
    "hccl_mpi.algorithms.pipeline",
    "hccl_mpi.algorithms.tiered",
    "hccl_mpi.executors.custom",
    "hccl_mpi.executors.hierarchical",
    "hccl_mpi.executors.tiers",
    "hccl_mpi.selection.simulator",
    "hccl_mpi.executors.ahc",
    "hccl_mpi.schedule.verifier",
    "hccl_mpi.api.streams",
    "hccl_mpi.topology.drawing",
    "hccl_mpi.topology.links",
    "hccl_mpi.topology.rank_graph",
    "hccl_mpi.topology.matcher",
    "hccl_mpi.observe.tracing",
    "hccl_mpi.api.one_sided",
    "hccl_mpi.selection.tuning",
    "json",
    "logging",
    "pkgutil",
    "socket",
}

WARNING_WITHOUT_FILES = """\
import resource
from hccl_mpi.observe.logs import logger
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
logger.warning("rank %d: no room", 7)
"""


def modules_of(*argv):
    job = mpi_job(2, *argv)
    assert job.returncode == 0, job.stderr
    return set(job.stdout.split())


def test_a_plain_job_does_not_import_what_it_does_not_use(tmp_path):
    script = tmp_path / "app.py"
    script.write_text(PLAIN_JOB)
    added = modules_of("-m", "hccl_mpi", script) - modules_of(script)
    assert "hccl_mpi.algorithms.mesh" in added
    assert not added & UNUSED


def test_a_warning_appears_even_if_logging_cannot_be_imported():
    job = mpi_job(1, "-c", WARNING_WITHOUT_FILES)
    assert (job.returncode, job.stderr) == (0, "rank 7: no room\n")
