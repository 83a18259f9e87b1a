"""Deadlocks are named by their lines, and legal waits are left alone."""

import sys
import time
from functools import cache

import pytest
from cluster import cluster_job
from commands import LAUNCHER, RUN
from launch import PROGRAMS, mpi_job
from scenarios import assert_passed, play, scenarios_of
from watched_job import WatchedJob, line

pytestmark = pytest.mark.side_by_side

HANGS = *LAUNCHER, PROGRAMS / "hangs.py"
TIMEOUT = {"HCCL_EXEC_TIMEOUT": "60"}
FUNNELED = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
SCENARIOS = scenarios_of("deadlocks.py")


@cache
def outcomes(place):
    def start(names):
        words = *LAUNCHER, PROGRAMS / "deadlocks.py", *names
        if place == "one host":
            return mpi_job(3, *words, env=TIMEOUT, timeout=90)
        return cluster_job("2,1", *words, env=TIMEOUT | FUNNELED, timeout=90)

    return play(start, SCENARIOS)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("place", ["one host", "two hosts without threads"])
def test_scenario(place, name):
    assert_passed(outcomes(place), name)


def test_by_default_it_is_reported_once_and_the_job_keeps_waiting():
    with WatchedJob(["mpiexec", "-n", 2, sys.executable, *HANGS, "receive_first"]) as job:
        job.await_output("receives first")
        time.sleep(2.5)
        assert job.process.poll() is None and job.output.count("deadlock") == 1
        for rank in 0, 1:
            call = f"Recv(source={1 - rank}, tag=7) on MPI_COMM_WORLD"
            assert f"rank {rank}  {call}  {line('hangs.py', 'receives')}" in job.output


@pytest.mark.parametrize(
    ("program", "settings", "words", "lines"),
    [
        ("await_finished", {}, "rank 2 waits for rank 0, which has finished", ["awaits"]),
        ("split_alone", {"HCCL_EXEC_TIMEOUT": 2}, "Split on MPI_COMM_WORLD", ["splits", "sums"]),
        ("stay_inside_mpi", FUNNELED, "ranks 1-2  File.Open on", ["fences", "opens"]),
    ],
)
def test_with_a_timeout_it_ends_the_job(program, settings, words, lines):
    job = mpi_job(3, *HANGS, program, env=TIMEOUT | settings)
    assert job.returncode and "DeadlockError" in job.stderr and words in job.stderr, job.stderr
    assert all(line("hangs.py", each) in job.stderr for each in lines), job.stderr


@pytest.mark.parametrize(
    ("program", "compiler", "lines"),
    [("hangs.c", "mpicc", ["waits"]), ("hangs.f90", "mpif90", ["receives", "duplicates"])],
)
def test_compiled_code_is_named_by_its_line(build, program, compiler, lines):
    job = mpi_job(2, *RUN, build(program, "-g", "-pthread", compiler=compiler), env=TIMEOUT)
    assert job.returncode and "DeadlockError: deadlock: ranks 0-1" in job.stderr, job.stderr
    assert all(line(program, each) in job.stderr for each in lines), job.stderr


def test_a_thread_of_compiled_code_may_send_behind_our_back(build):
    job = mpi_job(
        2, *RUN, build("hangs.c", "-g", "-pthread"), "legal", env={"HCCL_EXEC_TIMEOUT": 1}
    )
    assert job.returncode == 0 and "deadlock" not in job.stderr, job.stderr


def test_a_slow_transfer_that_passes_us_by_is_no_deadlock():
    began, settings = time.monotonic(), {"HCCL_EXEC_TIMEOUT": 1, "RATE": "2mbit"}
    job = cluster_job("1,1", *HANGS, "transfer_slowly", env=settings)
    assert job.returncode == 0 and "deadlock" not in job.stderr, job.stderr
    assert time.monotonic() - began > 6


def test_a_wrong_tag_is_found_on_a_communicator_that_mpi_refused_to_free():
    program = """if 1:
        from contextlib import suppress
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        with suppress(MPI.Exception):
            world.Free()
        request = world.isend(1, 1 - world.rank, tag=1)
        world.recv(source=1 - world.rank, tag=2)
    """
    job = mpi_job(2, *LAUNCHER, "-c", program, env=TIMEOUT)
    assert job.returncode and "which asks it for tag 2" in job.stderr, job.stderr


def test_a_long_wait_in_a_destructor_at_exit_is_harmless():
    program = """if 1:
        import os, time
        from mpi4py import MPI
        class Last:
            def __del__(self, comm=MPI.COMM_WORLD, sleep=time.sleep, write=os.write):
                if comm.rank:
                    sleep(2.5), comm.Send(b"arrived", 0)
                else:
                    comm.Recv(text := bytearray(7), 1), write(1, text)
        last = Last()
    """
    job = mpi_job(2, *LAUNCHER, "-c", program)
    assert (job.returncode, job.stdout, job.stderr) == (0, "arrived", "")
