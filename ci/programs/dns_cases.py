"""mpi4py-fft's spectral DNS example, from its first line to its own check of the energy."""

import os
import runpy
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mpi4py import MPI
from sides import WORLDS, Case


def cases() -> Iterator[Case]:
    solver = Path(os.environ["DNS_SOLVER"])

    def solve(side: int) -> Any:
        """As the launcher runs it. FFTW's wisdom gives later runs the plans of the first."""
        with patch.object(MPI, "COMM_WORLD", WORLDS[side]), redirect_stdout(StringIO()):
            return runpy.run_path(str(solver), run_name="__main__")

    yield Case(solver.stem, solve, lambda variables: variables["U"])
