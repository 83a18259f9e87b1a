"""`bench` and `tune` in real jobs. No test depends on which side is faster."""

import json

import pytest
from launch import PROGRAMS

from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.selection.tuning import load_tuning

TOOL = ("-m", "hccl_mpi.cli")


@pytest.fixture
def bench(mpi_job, tmp_path):
    def run(ranks, flags, *more):
        path = tmp_path / "results.json"
        job = mpi_job(ranks, *TOOL, "bench", *flags.split(), *more, "-n", 1, "-t", 0.01, "-J", path)
        assert job.returncode == 0, job.stdout + job.stderr
        document = json.loads(path.read_text())
        assert job.stdout.count(" ok") == sum(row["checked"] for row in document["rows"])
        return document

    return run


@pytest.mark.parametrize("flags", ["-d half,int8 --copy", "--in-place --registered"])
def test_every_collective_is_timed_and_checked(bench, flags):
    document = bench(3, f"all --sizes 20K -r 1 {flags}")
    assert (document["job"]["ranks"], document["job"]["hosts"]) == (3, 1)
    assert {row["call"] for row in document["rows"]} == {each.method for each in Collective}
    for row in document["rows"]:
        assert row["checked"] and not row["wrong"] and row["executor"]
        assert row["ratios"]["MPI"] == pytest.approx(row["against"]["MPI"] / row["seconds"])


def test_configurations_side_by_side_with_a_plot(bench, tmp_path):
    picture = tmp_path / "speed.png"
    flags = "--sizes 1K -d bfloat16 --links p2p --algo ring --algo nhr --also-registered --plot"
    rows = bench(2, flags, picture)["rows"]
    assert [(row["configuration"], row["executor"], row["link"]) for row in rows] == [
        (f"links=p2p algo={algo}{memory}", algo, "p2p")
        for algo in ("ring", "nhr")
        for memory in ("", " registered")
    ]
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_other_suites(bench):
    rows = bench(2, "--suite overlap,costs,memory,objects --sizes 32M")["rows"]
    by_name = {(row["suite"], row["call"]): row for row in rows}
    assert set(by_name["overlap", "Iallreduce + Wait"]["against"]) == {"blocking", "MPI"}
    assert set(by_name["overlap", "Graph.replay"]["against"]) == {"20 calls", "MPI"}
    assert by_name["overlap", "Wait after a sleep"]["figures"]["% of blocking"] > 0
    assert "% of a core" in by_name["overlap", "CPU while idle"]["figures"]
    assert "check off" in by_name["cost of the check", "Allreduce"]["against"]
    assert "default" in by_name["cost of strict", "Allreduce"]["against"]
    memory = by_name["memory", "Allreduce"]["figures"]
    assert memory["extra MiB"] < 32 and 0 < memory["scratch MiB"] <= 16
    assert len({call for suite, call in by_name if suite == "objects"}) == 7


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_patterns_at_any_rank_count(bench, ranks):
    document = bench(ranks, "--suite patterns", *["--only", "small,Dup,float"] * (ranks != 2))
    rows, [mean] = document["rows"], document["means"]
    assert all(row["checked"] and not row["wrong"] for row in rows)
    assert any(row["call"] == "Send" for row in rows) == (ranks > 1)
    assert any("large" in row["variant"] for row in rows) == (ranks == 2)
    assert (mean["calls"], mean["cells"]) == ("patterns", len(rows))
    assert mean["lowest"] == min(row["ratios"]["MPI"] for row in rows)


@pytest.mark.parametrize("ranks", [1, 3])
def test_messages_at_any_rank_count(bench, ranks):
    rows = bench(ranks, "--suite messages --sizes 512")["rows"]
    assert all(row["checked"] and not row["wrong"] for row in rows)
    assert ("Sendrecv, Waitall", 512) in {(row["call"], row["nbytes"]) for row in rows}


def test_the_checks_and_marks_of_the_patterns(mpi_job):
    job = mpi_job(2, "-m", "mpi4py", PROGRAMS / "check_patterns.py")
    assert (job.returncode, job.stdout.count("done")) == (0, 2), job.stderr


def test_the_method_and_its_guards(mpi_job, tmp_path):
    job = mpi_job(3, "-m", "mpi4py", PROGRAMS / "check_method.py", tmp_path)
    assert (job.returncode, job.stdout.count("done")) == (0, 3), job.stderr


def test_tune_replaces_a_file_only_when_it_succeeds(mpi_job, tmp_path):
    path = tmp_path / "tuned.json"
    path.write_text("old")
    tune = (*TOOL, "tune", "Bcast,Barrier", "--sizes", "1K", "-t", 0.01, "-o", path, "--links")
    failed = mpi_job(2, *tune, "fast")
    assert failed.returncode and "links is 'fast'" in failed.stderr and path.read_text() == "old"
    job = mpi_job(2, *tune, "p2p", env={"HCCL_MPI_TUNING": path})
    assert job.returncode == 0 and "[2/2] Barrier" in job.stdout, job.stderr
    tuning = load_tuning(str(path))
    assert [name for name, _ in tuning.profile] == ["shared_memory", "local_p2p"]
    explained = mpi_job(1, *TOOL, "explain", "Bcast", "--hosts", "5x3", "--tuning", path)
    assert explained.returncode == 0, explained.stderr


def test_one_report_has_the_checks_and_both_suites(mpi_job, tmp_path):
    job = mpi_job(2, *TOOL, "report", "-t", 0.001, "-o", tmp_path / "report", timeout=120)
    assert job.returncode == 0, job.stderr
    report = (tmp_path / "report").read_text()
    for words in "All results were right", "Exscan", "32 MiB", "slab transpose", "2 ranks":
        assert words in report
