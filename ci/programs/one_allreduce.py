"""The shortest job, for ci/bench-start-up."""

import numpy as np
from mpi4py import MPI

MPI.COMM_WORLD.Allreduce(np.ones(1024), np.empty(1024))
