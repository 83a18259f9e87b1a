import json
import subprocess
from functools import cache

import pytest
from cluster import SCRIPT, cluster_job
from launch import PROGRAMS
from rank_tables import layered, save
from scenarios import assert_passed, play

ON_HOSTS = "-m", "mpi4py", PROGRAMS / "on_hosts.py"
COMMON = "traffic", "results", "strict"
CHECKS = {
    "2,2": (*COMMON, "rank_tables", "own_plans"),
    "2,2,2 cyclic": COMMON,
    "3,2,1": (*COMMON, "peers", "shared_plans", "clocks"),
    "1,1,1,1,1": ("clocks",),
    "1,1 fast": ("steady_memory", "long_messages", "root_ahead", "late_receiver", "bounded_lead"),
    "2,1 fast": ("long_messages",),
}


@pytest.fixture(scope="module")
def on_hosts(tmp_path_factory):
    @cache
    def failures(placement):
        arguments = placement.split()[0], *ON_HOSTS, tmp_path_factory.mktemp("tables")
        options = {
            "cyclic": "cyclic" in placement,
            "env": {"HCCL_MPI_LINKS": "auto", "RATE": "100gbit" if "fast" in placement else ""},
            "timeout": 120,
        }
        return play(lambda names: cluster_job(*arguments, *names, **options), CHECKS[placement])

    return failures


@pytest.mark.parametrize(
    ("placement", "name"), [(placement, name) for placement in CHECKS for name in CHECKS[placement]]
)
def test_on_several_hosts(on_hosts, placement, name):
    assert_passed(on_hosts(placement), name)


def test_every_layered_executor_runs_on_stated_dies(mpi_job, tmp_path):
    job = mpi_job(6, *ON_HOSTS, tmp_path, "stated_dies")
    assert job.returncode == 0 and "passed: stated_dies" in job.stdout, job.stderr


def test_the_network_is_seen_as_the_system_limits_it():
    program = "import hccl_mpi as h; print(h.COMM_WORLD._session.planner.profile[3].gbits)"
    assert [round(float(each)) for each in cluster_job("1,1", "-c", program).stdout.split()] == [
        1,
        1,
    ]


def test_strict_sums_on_one_host_have_the_same_bits(mpi_job, tmp_path):
    job = mpi_job(4, *ON_HOSTS, tmp_path, "strict")
    assert job.returncode == 0 and "passed: strict" in job.stdout, job.stderr


@pytest.mark.parametrize(
    ("shape", "cyclic", "hosts", "pods"),
    [
        ("2,2", False, [[0, 1], [2, 3]], [[0, 1]]),
        ("2,2", True, [[0, 2], [1, 3]], [[0, 1]]),
        ("3,2,1", False, [[0, 1, 2], [3, 4], [5]], [[0, 1], [2]]),
    ],
)
def test_placements_on_a_cluster(shape, cyclic, hosts, pods):
    job = cluster_job(shape, PROGRAMS / "report_topology.py", cyclic=cyclic)
    assert job.returncode == 0, job.stderr
    assert json.loads(job.stdout.splitlines()[-1]) == {"hosts": hosts, "pods": pods}


@pytest.mark.parametrize(
    ("placement", "complaint"),
    [(["3,,1"], "such as 3,2,1"), (["--cyclic", "2,1"], "equal counts")],
)
def test_the_cluster_refuses_bad_shapes(placement, complaint):
    job = subprocess.run([SCRIPT, *placement, "true"], capture_output=True, text=True, timeout=10)
    assert job.returncode == 2 and complaint in job.stderr


def test_a_live_job_is_drawn_once():
    lines = cluster_job("1,1", "-m", "hccl_mpi.cli", "topo").stdout.splitlines()
    assert lines == ["2 ranks, 2 hosts", "├─ host 0 (host1): rank 0", "└─ host 1 (host2): rank 1"]


def test_a_live_job_follows_its_rank_table(mpi_job, tmp_path):
    save(tmp_path, {"apart.json": layered("ab")})
    environment = {"RANK_TABLE_FILE": str(tmp_path / "apart.json")}
    job = mpi_job(2, "-m", "hccl_mpi.cli", "topo", env=environment)
    assert "└─ host 1 (b): rank 1" in job.stdout
