"""The words that put a program on this library, and what its summary says."""

import re

RUN = "-m", "hccl_mpi.cli", "run"
LAUNCHER = "-m", "hccl_mpi"
SHARED = "-shared", "-fPIC"


def counts_in(job):
    """The calls that ran here, and those that went to MPI."""
    assert job.returncode == 0, job.stderr
    return tuple(map(int, re.search(r"(\d+) calls ran here and (\d+) went", job.stderr).groups()))
