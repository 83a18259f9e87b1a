"""Runs each program of the tutorial by the command that follows it, and compares the output."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.side_by_side

TEXT = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
PROGRAMS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
RUNS = re.findall(r"```console\n\$ mpiexec -n (\d+) python (.*?)\n(.*?)```", TEXT, re.DOTALL)
STEPS = [
    pytest.param(program, *run, id=run[1].split()[-1])
    for program, run in zip(PROGRAMS, RUNS, strict=True)
]
assert STEPS


@pytest.mark.parametrize(("program", "ranks", "arguments", "output"), STEPS)
def test_a_step_prints_what_the_tutorial_shows(
    mpi_job, tmp_path, program, ranks, arguments, output
):
    *options, name = arguments.split()
    (tmp_path / name).write_text(program, encoding="utf-8")
    job = mpi_job(int(ranks), *options, tmp_path / name)
    assert job.returncode == 0, job.stderr
    for line in set(output.splitlines()) - {"..."}:
        assert line in job.stdout + job.stderr
