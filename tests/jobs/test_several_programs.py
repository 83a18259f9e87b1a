"""Jobs of several programs. If one cannot be interposed, all ranks run on MPI."""

import shutil
import sys

import pytest
from commands import LAUNCHER, RUN, counts_in
from launch import run_job

pytestmark = pytest.mark.side_by_side

# As programs/one_sum.c. It takes the world before MPI starts, and again after.
IN_PYTHON = """import array, mpi4py
mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
from mpi4py import MPI
early = MPI.COMM_WORLD
MPI.Init()
early.Barrier()
MPI.COMM_WORLD.Dup().Allreduce(MPI.IN_PLACE, total := array.array("i", [1]))
print("sum", total[0])"""
OFF = "env", "HCCL_MPI_INTERPOSE=0"
LAUNCHED = sys.executable, *LAUNCHER, "--summary", "-c", IN_PYTHON


def compiled(program):
    return sys.executable, *RUN, "--summary", program


def run_together(*commands, env=None):
    """Each command is one rank."""
    words = [word for command in commands for word in (":", "-n", 1, *command)]
    job = run_job(["mpiexec", *words[1:]], env, 60)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count(f"sum {len(commands)}") == len(commands)
    return job


def assert_all_on_mpi(job, why):
    assert "calls ran here" not in job.stderr
    assert job.stderr.count("all calls stay with MPI") == 1 and why in job.stderr, job.stderr


def test_a_compiled_program_and_a_python_program_meet_here(build):
    assert counts_in(run_together(compiled(build("one_sum.c")), LAUNCHED)) == (2, 0)


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["-DOWN_FINALIZE"], "has its own MPI_Finalize"),
        (["-DOWN_INIT"], "has its own MPI_Init"),
        (["-DDIRECT"], "calls PMPI_Init itself"),
        (["-DOTHER_PYTHON", "-rdynamic"], "has Python linked statically"),
    ],
    ids=["own function", "own MPI_Init", "direct", "other Python"],
)
def test_one_program_is_declined(build, flags, why):
    job = run_together(compiled(build("one_sum.c")), compiled(build("one_sum.c", *flags)), LAUNCHED)
    assert_all_on_mpi(job, why)


@pytest.mark.parametrize("rank", [0, 1], ids=["compiled", "Python"])
def test_one_rank_has_it_switched_off(build, rank):
    commands = [compiled(build("one_sum.c")), LAUNCHED, compiled(build("one_sum.c"))]
    commands[rank] = *OFF, *commands[rank]
    job = run_together(*commands, env={"HCCL_EXEC_TIMEOUT": 50})  # It adds a step to the set-up.
    assert_all_on_mpi(job, "HCCL_MPI_INTERPOSE is 0")


def test_mpi4py_is_for_another_mpi_on_one_rank(build, tmp_path):
    other = build("int PMPI_Init(void) { return 0; }", "-shared", "-fPIC", compiler="gcc")
    (package := tmp_path / "mpi4py").mkdir()
    (package / "__init__.py").touch()
    shutil.copy(other, package / "MPI.so")
    usual = compiled(build("one_sum.c"))
    script = f'PYTHONPATH={tmp_path}:$PYTHONPATH exec "$@"'
    job = run_together(usual, ("sh", "-c", script, "sh", *usual))
    assert_all_on_mpi(job, "mpi4py is built for another MPI")
