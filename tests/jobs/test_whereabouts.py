"""Timeouts, Ctrl-C and `hccl-mpi status` say where each rank is."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest
from cluster import cluster_job
from commands import LAUNCHER
from launch import PROGRAMS, mpi_job
from watched_job import WatchedJob, line

pytestmark = pytest.mark.side_by_side

HANGS = *LAUNCHER, PROGRAMS / "hangs.py"


def at(comment):
    return line("hangs.py", comment)


def started(ranks, *arguments):
    return WatchedJob(["mpiexec", "-n", ranks, sys.executable, *HANGS, *arguments])


def status(*arguments):
    command = sys.executable, "-m", "hccl_mpi.cli", "status", *map(str, arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=30)


def assert_shows_all(text, doing):
    assert re.search(rf"rank 0 +Recv\(source=2, tag=ANY_TAG\).* {at('expects')}", text), text
    assert re.search(rf"rank 1 +Barrier on MPI_COMM_WORLD.* {at('meets')}", text), text
    absent = rf"rank 2 +outside MPI +{at(doing)} .*\n +called from {at('is absent')}"
    assert re.search(absent, text), text


@pytest.mark.parametrize(
    ("shape", "level", "how", "doing"),
    [
        (3, "multiple", "keep_gil", "computes"),
        (3, "multiple", "keep_gil_from_impatient_threads", "holds out"),
        (3, "single", "sleep", "sleeps"),
        ("2,1", "multiple", "sleep", "sleeps"),
        ("1,2", "funneled", "keep_gil", "computes"),
    ],
)
def test_a_timeout_shows_the_stack_of_the_absent_rank(shape, level, how, doing):
    settings = {"HCCL_EXEC_TIMEOUT": 2, "MPI4PY_RC_THREAD_LEVEL": level}
    start = mpi_job if shape == 3 else cluster_job
    job = start(shape, *HANGS, "be_absent", how, env=settings)
    assert "CollectiveTimeout" in job.stderr and "eadlock" not in job.stderr, job.stderr
    assert_shows_all(job.stderr, doing)


def test_a_rank_that_polls_is_shown_as_such():
    job = mpi_job(3, *HANGS, "be_absent", "poll", env={"HCCL_EXEC_TIMEOUT": 1})
    assert re.search(r"rank 2 +polling with Test +hangs.py:\d+ in poll", job.stderr), job.stderr


def test_a_rank_that_no_one_can_ask_says_itself_where_it_is():
    settings = {"HCCL_EXEC_TIMEOUT": 2, "MPI4PY_RC_THREAD_LEVEL": "funneled"}
    job = cluster_job("1,1", *HANGS, "be_absent", "sleep", env=settings)
    said = rf"has been away for .* s:\n +rank 1 +outside MPI +{at('sleeps')}"
    assert "CollectiveTimeout" in job.stderr and re.search(said, job.stderr), job.stderr


@pytest.mark.parametrize("target", ["mpiexec", "one rank"])
def test_ctrl_c_shows_all_ranks_and_ends_the_job(target):
    with started(3, "be_absent", "sleep") as job:
        pids = [job.pid_of(rank) for rank in range(3)]
        time.sleep(3.5)
        os.kill(job.process.pid if target == "mpiexec" else pids[1], signal.SIGINT)
        job.process.wait(20)
        assert job.output.count("interrupted while") == 1, job.output
        assert_shows_all(job.output, "sleeps")


def test_ctrl_c_shows_all_ranks_though_they_are_killed_before_they_can_handle_sigterm():
    slow_to_react = "env", "--block-signal=TERM", sys.executable
    with WatchedJob(["mpiexec", "-n", 3, *slow_to_react, *HANGS, "be_absent", "sleep"]) as job:
        job.pid_of(2)
        time.sleep(3.5)
        os.kill(job.process.pid, signal.SIGINT)
        job.process.wait(20)
        assert job.output.count("interrupted while") == 1, job.output


def test_a_job_that_is_suspended_and_resumed_says_nothing():
    with started(3, "be_absent", "sleep") as job:
        pids = [job.pid_of(rank) for rank in range(3)]
        time.sleep(2)
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(3.5)
        os.kill(job.process.pid, signal.SIGCONT)  # Open MPI's mpiexec passes it on.
        time.sleep(0.5)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        assert "interrupted while" not in job.output


def test_the_signals_are_the_programs_again_after_a_long_wait():
    program = """if 1:
        import re, time
        from mpi4py import MPI
        def caught():
            return re.search(r"SigCgt:.*", open("/proc/self/status").read())[0]
        before = caught()
        time.sleep(2.5) if MPI.COMM_WORLD.rank else None
        MPI.COMM_WORLD.Barrier()
        assert caught() == before
    """
    job = mpi_job(2, *LAUNCHER, "-c", program)
    assert (job.returncode, job.stderr) == (0, "")


def test_status_shows_a_running_job_and_a_stopped_rank():
    with started(3, "be_absent", "keep_gil") as job, started(2, "receive_first") as other:
        pids = [job.pid_of(rank) for rank in range(3)]
        time.sleep(1.5)
        shown = status(job.process.pid).stdout
        assert_shows_all(shown, "computes")
        assert "deadlock" not in shown and "receive_first" not in shown
        os.kill(pids[0], signal.SIGSTOP)
        try:
            shown = status(pids[2]).stdout
        finally:
            os.kill(pids[0], signal.SIGCONT)
        assert re.search(rf"rank 0 +stopped; last seen: Recv.* {at('expects')}", shown), shown
        other.await_output("deadlock")
        shown = status().stdout
        assert "deadlock: ranks 0-1" in shown and at("receives") in shown and at("meets") in shown


def test_a_second_reader_does_not_erase_the_stacks_that_the_first_has_asked_for():
    reader = """if 1:
        import os, sys, time
        from hccl_mpi.native import lib
        from hccl_mpi.observe.boards import ALL_THERE_IS_TO_KNOW, take_whereabouts
        pid = int(sys.argv[1])
        opened = (lib.hccl_open_board(pid, int(each)) for each in os.listdir(f"/proc/{pid}/fd"))
        board = next(filter(None, opened))
        for wishes in ALL_THERE_IS_TO_KNOW, lib.HCCL_WANTS_STACKS:
            ticket = lib.hccl_ask_board(board, wishes)
            while not lib.hccl_board_has_answered(board, ticket):
                time.sleep(0.001)
        print(take_whereabouts(lib.hccl_read_board(board), True).stacks)
    """
    with started(1, "be_absent", "keep_gil") as job:
        command = sys.executable, "-c", reader, str(job.pid_of(0))
        assert "keep_gil" in subprocess.check_output(command, text=True, timeout=30)


def test_status_says_when_there_is_no_such_job():
    refused = status(4194305)
    assert refused.returncode == 2 and "no job of yours with process 4194305" in refused.stderr
