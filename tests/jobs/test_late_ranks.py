"""The summary and the profile of real jobs. Sleeps stand for work, so the right answer is known."""

import json
import re
from collections import Counter

import pytest
from cluster import cluster_job
from commands import LAUNCHER, RUN, counts_in
from launch import PROGRAMS, mpi_job

PRELUDE = """import os, signal, sys, time
import numpy as np
from mpi4py import MPI
world, sent, received = MPI.COMM_WORLD, np.ones(100), np.ones(100)
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size
"""
RING = """
for step in range(40):
    time.sleep(0.002 + 0.01 * (rank == 2))
    world.Sendrecv(sent, right, recvbuf=received, source=left)
    world.Allreduce(sent, received)
"""
RING_LINES = "from app.py:11 to app.py:10"
C_RING = """#include <mpi.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank, got;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 10; step++) {
        usleep(40000 * rank);
        rank ? MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD)
             : MPI_Recv(&got, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (argc > 1 && rank) MPI_Abort(MPI_COMM_WORLD, 3);
    return MPI_Finalize();
}"""


@pytest.fixture
def profiled(tmp_path):
    def run(ranks, program, launch=mpi_job, **options):
        """The job, and its figures."""
        (script := tmp_path / "app.py").write_text(PRELUDE + program)
        path = tmp_path / "job.json"
        job = launch(ranks, *LAUNCHER, "--summary", "--profile", path, script, **options)
        assert job.stderr.count("hccl_mpi summary") == 1, job.stderr
        return job, json.loads(path.read_text())

    return run


def first_late_line(job):
    return next((line for line in job.stderr.splitlines() if "late:" in line), job.stderr)


def site_of(figures, call):
    (site,) = (each for each in figures["sites"] if each["call"] == call)
    return site


def test_the_late_rank_of_a_ring_is_named_with_its_lines(profiled):
    job, figures = profiled(4, RING)
    assert re.search(f"late: rank 2 .* {RING_LINES}$", first_late_line(job))
    assert counts_in(job) == (40, 0)
    assert figures["late"][0]["waiting_ranks"] == [0, 1, 3]
    exchange = site_of(figures, "Sendrecv")
    assert (exchange["calls"], exchange["bytes"], exchange["ranks"]) == (160, 160 * 1600, 4)
    assert exchange["source"].startswith("world.Sendrecv(") and exchange["runs_in"] == "MPI"
    assert site_of(figures, "Allreduce")["runs_in"] == "hccl_mpi"
    assert sum(figures["seconds"].values()) == pytest.approx(4 * figures["wall_seconds"])


def test_every_way_to_wait_blames_the_late_rank(tmp_path):
    program, path = PROGRAMS / "late_rank.py", tmp_path / "job.json"
    job = mpi_job(4, *LAUNCHER, "--profile", path, program, timeout=90)
    assert job.returncode == 0 and "summary" not in job.stderr, job.stderr
    figures = json.loads(path.read_text())
    sites = figures["sites"]
    for pattern in re.findall(r"@pattern\ndef (\w+)", program.read_text()):
        own = {number for number, site in enumerate(sites) if site["function"] == pattern}
        # At least one rank waits for 0.1 s.
        assert sum(sites[number]["waiting"] for number in own) > 0.04, pattern
        blame = Counter()
        for late in figures["late"]:
            blame[late["rank"]] += late["seconds"] * (late["from"] in own)
        assert blame.most_common(1)[0][0] == 2, (pattern, blame)


def test_waiting_along_a_chain_is_charged_to_the_rank_that_began_it(profiled):
    program = """
peers = [peer for peer in (rank - 1, rank + 1) if 0 <= peer < size]
for step in range(20):
    time.sleep(0.04 * (rank == 6))
    requests = [world.Irecv(received.copy(), peer) for peer in peers]
    MPI.Request.Waitall(requests + [world.Isend(sent, peer) for peer in peers])
"""
    job, figures = profiled(8, program, timeout=60)
    assert "rank 6 " in first_late_line(job)
    assert figures["late"][0]["waiting_ranks"] == [0, 1, 2, 3, 4, 5, 7]


def test_the_shares_are_those_that_the_program_measures(profiled):
    program = """
slept = 0
for step in range(20):
    slept -= time.perf_counter()
    time.sleep(0.04)
    slept += time.perf_counter()
    world.Barrier()
os.write(1, f"{slept} ".encode())
"""
    job, figures = profiled(2, program)
    slept = sum(map(float, job.stdout.split()))
    barriers = site_of(figures, "Barrier")["seconds"]
    assert slept <= figures["seconds"]["computing"] <= 2 * figures["wall_seconds"] - barriers
    assert barriers < slept / 4


def test_a_long_transfer_is_communicating_and_its_bytes_are_counted(profiled):
    program = """
block = np.ones(1 << 25, "B")
world.Barrier()
for step in range(8):
    world.Recv(block, 0) if rank else world.Send(block, 1)
    world.Bcast(block, 0)
world.sendrecv(None, 1 - rank)
"""
    _, figures = profiled(2, program)
    for call in "Recv", "Bcast":
        assert site_of(figures, call)["waiting"] < site_of(figures, call)["seconds"] / 2
    (_, _, forth), (_, _, back) = figures["bytes"]
    assert 0 < back < 100 and 0 < forth - 16 * 2**25 < 100
    assert site_of(figures, "sendrecv")["calls"] == 2
    assert figures["calls"]["messages"] == 10


@pytest.mark.parametrize("level", ["multiple", "funneled"])
def test_across_hosts(profiled, level):
    job, figures = profiled("2,2", RING, cluster_job, env={"MPI4PY_RC_THREAD_LEVEL": level})
    assert re.search(f"late: rank 2 .* {RING_LINES}$", first_late_line(job))
    assert len({each["host"] for each in figures["by_rank"]}) == 2


def test_without_the_launcher():
    program = f"import hccl_mpi; hccl_mpi.install(summary=True)\n{PRELUDE}{RING}"
    job = mpi_job(3, "-c", program)
    assert re.search("late: rank 2 .* to <string>:11$", first_late_line(job))
    assert counts_in(job) == (40, 0)


@pytest.mark.parametrize(
    ("flags", "words", "place"),
    [("-g", [], r"source\.c:9"), ("-g0", ["abort"], r"built\+0x\w+")],
)
def test_a_c_program(build, flags, words, place):
    job = mpi_job(2, *RUN, "--summary", build(C_RING, flags), *words)
    assert re.search(f"late: rank 1 .* to {place}$", first_late_line(job))
    assert job.stderr.count("hccl_mpi summary") == 1
    assert ("ended with an error" in job.stderr) == bool(words) == bool(job.returncode)


def test_a_fortran_program(build):
    program = build("late_rank.F90", "-g", "-ffree-line-length-none", compiler="mpif90")
    job = mpi_job(2, *RUN, "--summary", program)
    assert re.search("late: rank 1 .*F90:17 to late_rank.F90:16$", first_late_line(job))


ENDINGS = {
    "one raises": ("1 / (rank - 1); world.Barrier()", "ZeroDivisionError"),
    "all raise": ("1 / 0", "ZeroDivisionError"),
    "mismatch": ("world.Allreduce(MPI.IN_PLACE, sent[rank:])", "MismatchError"),
    "deadlock": ("world.Recv(received, left)", "DeadlockError"),
    "ctrl-c": ("os.kill(os.getpid(), signal.SIGINT); time.sleep(20)", "KeyboardInterrupt"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_is_printed_once_after_an_error(profiled, ending):
    statement, error = ENDINGS[ending]
    program = f"time.sleep(0.5 * (rank == 2))\nworld.Barrier()\n{statement}"
    job, figures = profiled(3, program, env={"HCCL_EXEC_TIMEOUT": 2}, timeout=40)
    assert job.returncode and error in job.stderr
    assert figures["ended_by_error"] and not figures["missing_ranks"]
    assert "rank 2 " in first_late_line(job)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("job.txt", "ends in .html or .json"), ("none/job.html", "there is no folder")],
)
def test_a_bad_file_name_is_refused_before_the_program_runs(tmp_path, name, complaint):
    job = mpi_job(2, *LAUNCHER, "--profile", tmp_path / name, "-c", PRELUDE + "print('it ran')")
    assert job.returncode and complaint in job.stderr and "it ran" not in job.stdout


def test_odd_characters_in_paths_and_sources_stay_text(tmp_path):
    script, page = tmp_path / 'a "b" <i>\udcff\x1bé.py', tmp_path / "a 'page' é\udcff.html"
    source = f"# coding: latin-1\n{PRELUDE}world.Barrier()  # <script>\xe9\n"
    script.write_bytes(source.encode("latin-1"))
    job = mpi_job(2, *LAUNCHER, "--summary", "--profile", page, script)
    assert job.returncode == 0 and r'a "b" <i>\udcff\x1bé.py:8' in job.stderr, job.stderr
    assert "world.Barrier()  # &lt;script&gt;" in page.read_text("ascii")


def test_memory_does_not_grow_with_calls_sites_or_communicators(profiled):
    program = """
def work():
    for step in range(100_000):
        world.Sendrecv(sent, 0, recvbuf=received)
    for step in range(4000):
        exec(compile("world.Barrier()", "generated.py", "exec"))
    for step in range(1000):
        copy = world.Dup()
        copy.Barrier()
        copy.Free()
def name_many(first):
    for step in range(first, first + 4000):
        exec(compile("world.Barrier()", f"{step:0300}.py", "exec"))
def resident_bytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
work()
world.Bcast(sent)
name_many(0)
before = resident_bytes()
for first in 4000, 8000:
    work()
    name_many(first)
print(resident_bytes() - before)
"""
    job, figures = profiled(1, program, timeout=60)
    assert int(job.stdout) < 1 << 20
    assert site_of(figures, "Sendrecv")["calls"] == 300_000
    assert site_of(figures, "Bcast")["source"] == "world.Bcast(sent)"
    assert len(figures["sites"]) <= 3000
    assert sum(each["calls"] for each in figures["sites"]) >= 330_001
