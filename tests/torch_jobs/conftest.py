import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The variables with which torch finds our entry points, as it does after `pip install`."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    folder = tmp_path_factory.mktemp("site") / "hccl_mpi-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: hccl-mpi\nVersion: 0\n")
    [(name, target)] = project["entry-points"]["torch.backends"].items()
    (folder / "entry_points.txt").write_text(f"[torch.backends]\n{name} = {target}\n")
    return {"PYTHONPATH": f"{folder.parent}:{os.environ.get('PYTHONPATH', '')}"}


@pytest.fixture(scope="session")
def has_open_mpi():
    ask = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI\n"
    ask += "print(MPI.get_vendor())"
    return "Open MPI" in subprocess.check_output([sys.executable, "-c", ask], text=True)
