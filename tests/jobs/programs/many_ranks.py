"""Every collective against NumPy, at sizes on both sides of the rules' limits."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "mpi"))

from cases import ALL_METHODS, RANK, Case, comm_with

for links in "auto", "p2p":
    for method in ALL_METHODS:
        for count in 3, 2000:
            Case(method, count).run(comm_with(links=links))
if RANK == 0:
    print("all passed")
