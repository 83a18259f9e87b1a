import re
import subprocess
import sys

import pytest
from launch import PROGRAMS

pytestmark = pytest.mark.side_by_side

LAUNCHER = ("-m", "hccl_mpi")

SELF_PORTRAIT = """\
import atexit, sys
print(sys.argv, sys.path[:2], __name__, globals().get("__file__"), __spec__ and __spec__.name)
print(sorted(globals()), "mpi4py.MPI" in sys.modules, "numpy" in sys.modules)
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
sys.exit(7)
"""


def python(*argv, cwd=None):
    job = subprocess.run(
        [sys.executable, *argv], cwd=cwd, capture_output=True, text=True, timeout=60
    )
    return job.returncode, job.stdout, job.stderr


@pytest.mark.parametrize(
    "form", [["app/__main__.py"], ["app"], ["-m", "app"], ["-mapp"], ["-c", SELF_PORTRAIT]]
)
def test_a_program_sees_what_it_sees_under_plain_python(tmp_path, form):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(SELF_PORTRAIT)
    argv = [*form, "--summary", "-m", "two words"]
    expected = python(*argv, cwd=tmp_path)
    assert expected[0] == 7
    assert python(*LAUNCHER, *argv, cwd=tmp_path) == expected


@pytest.mark.parametrize("source", ["def f():\n    1 / 0\nf()\n", "def (:\n"])
def test_tracebacks_are_those_of_plain_python(tmp_path, source):
    (script := tmp_path / "app.py").write_text(source)
    assert python(*LAUNCHER, script) == python(script)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "expected a script"),
        (["-m"], "expected a script"),
        (["absent.py"], "can't open file"),
        (["-u", "app.py"], "unknown option '-u'"),
        (["--summary=some", "app.py"], "summary is 'some'"),
    ],
)
def test_bad_command_lines(argv, message):
    code, _, stderr = python(*LAUNCHER, *argv)
    assert code == 2 and message in stderr


def test_an_unchanged_program_that_starts_and_ends_mpi_itself(mpi_job):
    job = mpi_job(3, *LAUNCHER, "--summary", PROGRAMS / "unchanged_program.py")
    assert job.returncode == 0, job.stderr
    assert job.stdout.split() == ["MismatchError"] * 3
    assert job.stderr.count("hccl_mpi summary of 3 ranks") == 1
    seconds = re.search(r"Allreduce +3 +72 +([\d.]+)\n", job.stderr)
    assert seconds and float(seconds[1]) > 0, job.stderr
    assert "and 0 went to MPI" in job.stderr


def test_the_programs_thread_level_holds(mpi_job):
    program = """\
import mpi4py
mpi4py.rc.thread_level = "funneled"
from hccl_mpi import COMM_WORLD
from mpi4py import MPI
assert MPI.Query_thread() == MPI.THREAD_FUNNELED and COMM_WORLD is MPI.COMM_WORLD
MPI.COMM_WORLD.Ibarrier().Wait()
MPI.COMM_WORLD.barrier()
"""
    job = mpi_job(2, *LAUNCHER, "-c", program, env={"HCCL_MPI_SUMMARY": "All "})
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("1 calls ran here and 1 went to MPI") == 2


FAILING = """\
from mpi4py import MPI
{}
if MPI.COMM_WORLD.allreduce(1) == 2 and MPI.COMM_WORLD.rank == 1:
    raise KeyError("on one rank")
MPI.COMM_WORLD.recv()
"""

FAILING_EARLY = """\
import os
if "1" in (os.getenv("PMI_RANK"), os.getenv("OMPI_COMM_WORLD_RANK")):
    raise KeyError("on one rank")
from mpi4py import MPI
"""


@pytest.mark.parametrize(
    "argv",
    [
        [*LAUNCHER, "-c", FAILING.format("import sys; sys.excepthook = sys.__excepthook__")],
        ["-c", FAILING.format("import hccl_mpi; hccl_mpi.install(); MPI.COMM_WORLD.stats()")],
        [*LAUNCHER, "-c", FAILING_EARLY],
    ],
    ids=["launcher", "install", "before MPI starts"],
)
def test_an_exception_on_one_rank_ends_the_job(mpi_job, argv):
    job = mpi_job(2, *argv, timeout=30)
    assert job.returncode != 0
    assert "Traceback" in job.stderr and "KeyError: 'on one rank'" in job.stderr


def test_thousands_of_communicators_leak_nothing(mpi_job):
    job = mpi_job(2, *LAUNCHER, PROGRAMS / "many_communicators.py", timeout=240)
    assert job.returncode == 0, job.stderr


def test_pytest_runs_under_the_launcher_with_warnings_as_errors(mpi_job, tmp_path):
    (tmp_path / "test_nothing.py").write_text("def test_it():\n    pass\n")
    pytest_run = "-m", "pytest", "-W", "error", "-p", "no:cacheprovider", tmp_path
    job = mpi_job(1, *LAUNCHER, *pytest_run)
    assert job.returncode == 0 and "1 passed" in job.stdout, job.stdout + job.stderr
