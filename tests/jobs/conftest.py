import os
import re
import shutil
import subprocess
from functools import cache

import pytest
from launch import PROGRAMS

LACKS_FILES = re.compile(r"mpif?\.h: No such|Cannot (read|open) module file|Nonexistent include")
# conda's wrappers name compilers that they do not bring.
COMPILERS = {"MPICH_CC": "gcc", "MPICH_FC": "gfortran", "OMPI_CC": "gcc", "OMPI_FC": "gfortran"}


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    @cache
    def compiled(source, *flags, compiler="mpicc"):
        """`source` is a file among the programs, or C text."""
        if not shutil.which(compiler) or (compiler == "mpif90" and not shutil.which("gfortran")):
            pytest.skip(f"there is no working {compiler}")
        folder, path = tmp_path_factory.mktemp("build"), PROGRAMS / source[:40]
        if "(" in source:
            (path := folder / "source.c").write_text(source)
        command = [compiler, path, *flags, "-lm", "-o", folder / "built"]
        result = subprocess.run(
            command, cwd=folder, env=COMPILERS | os.environ, capture_output=True, text=True
        )
        if LACKS_FILES.search(result.stderr):
            pytest.skip(f"this MPI lacks headers or modules for {compiler}")
        assert result.returncode == 0, result.stderr
        return folder / "built"

    return compiled
