"""Run on two ranks: names the MPI in use, and fails if mpiexec belongs to another one.

Such a pair starts unconnected jobs of one rank each, on which every test would pass.
"""

import sys

from mpi4py import MPI

name, version = MPI.get_vendor()
library = f"{name} {'.'.join(map(str, version))}"
if MPI.COMM_WORLD.size != 2:
    sys.exit(f"mpi4py loaded {library}, but the mpiexec on PATH belongs to another MPI")
if MPI.COMM_WORLD.rank == 0:
    print(f"Using {library}")
