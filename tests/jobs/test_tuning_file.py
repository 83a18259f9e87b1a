import json
from pathlib import Path

import pytest
from launch import PROGRAMS

pytestmark = pytest.mark.side_by_side

SAMPLE = Path(__file__).parents[1] / "tuning_version_1.json"


def test_communicators_use_a_file_or_refuse_it_on_every_rank(mpi_job, tmp_path):
    paths = [tmp_path / name for name in ("other_shape", "changed", "missing")]
    sample = json.loads(SAMPLE.read_text())
    paths[0].write_text(json.dumps(sample | {"ranks_per_host": [2, 2]}))
    sample["choices"][0]["lanes"] = 3
    paths[1].write_text(json.dumps(sample))
    job = mpi_job(3, "-m", "mpi4py", PROGRAMS / "tuned_communicators.py", SAMPLE, *paths)
    assert job.returncode == 0 and job.stdout.count("done") == 3, job.stdout + job.stderr
