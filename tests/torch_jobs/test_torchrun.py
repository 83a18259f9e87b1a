"""The processes of torchrun, spawn and Lightning, which we join into one MPI job."""

import json
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from cluster import cluster_job
from launch import run_job
from starts import (
    PROGRAMS,
    TIME_LIMIT,
    check_equals_gloo,
    exit_codes,
    free_port,
    supervise,
    torchrun,
)
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException
from torch.utils.data import DataLoader

from hccl_mpi.torch.joined_job import SECONDS_FOR_OTHERS_TO_END
from hccl_mpi.torch.pmi import process_mapping


@pytest.fixture(autouse=True)
def _needs_pmi(has_open_mpi, monkeypatch):
    if has_open_mpi:
        pytest.skip("Open MPI cannot join processes")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture
def init(tmp_path):
    def init(rank, size, backend="hccl_mpi", **options):
        url = f"file://{tmp_path}/store"
        dist.init_process_group(backend, url, rank=rank, world_size=size, **options)

    return init


def check_ranks(group=None):
    gathered = [torch.tensor(0) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, torch.tensor(dist.get_rank()), group)
    assert gathered == dist.get_process_group_ranks(group or dist.group.WORLD)


def test_torchrun_restarts_a_job_and_gets_its_traceback_and_summary(installed):
    settings = installed | {"HCCL_MPI_SUMMARY": 1}
    job = torchrun(2, "--max-restarts=1", PROGRAMS / "restarted.py", env=settings)
    assert job.returncode == 0, job.stderr
    assert job.stdout.splitlines() == ["attempt 1: 4"] * 2
    assert "ValueError: the first attempt fails" in job.stderr
    assert re.search(r"Allreduce +2 ", job.stderr)


def test_lightning_starts_its_own_processes(installed):
    command = sys.executable, PROGRAMS / "frameworks.py", "lightning", "hccl_mpi", "gloo"
    check_equals_gloo(run_job(command, installed, 2 * TIME_LIMIT))


@pytest.mark.parametrize("way", ["env", "tcp", "file", "store"])
def test_each_rendezvous_works_and_again_with_the_ranks_reversed(way, tmp_path):
    ports = free_port(), free_port()

    def work(index):
        os.environ["MASTER_ADDR"] = "127.0.0.1"
        store = dist.FileStore(str(tmp_path / "given"))  # It keeps the first group's keys.
        for rank, port in zip((index, 2 - index), ports, strict=True):
            os.environ["MASTER_PORT"] = str(port)
            url = {"tcp": f"tcp://127.0.0.1:{port}", "file": f"file://{tmp_path}/{port}"}.get(way)
            given = {"store": store} if way == "store" else {"init_method": url}
            dist.init_process_group("hccl_mpi", rank=rank, world_size=3, **given)
            check_ranks()
            pair = dist.new_group([0, 1])
            if rank < 2:
                check_ranks(pair)
            dist.barrier()
            dist.destroy_process_group()
        assert not [name for name in os.environ if name.startswith("PMI_")]

    supervise(work, 3)


def test_a_gloo_job_has_groups_of_ours_within_the_first(init):
    def work(rank):
        init(rank, 4, "gloo")
        for ranks in [1, 2, 3], [1, 3]:
            group = dist.new_group(ranks, backend="hccl_mpi")
            if rank in ranks:
                check_ranks(group)
        with pytest.raises(RuntimeError, match="ranks 0-3 are not in one MPI job"):
            dist.new_group(backend="hccl_mpi")
        dist.barrier()

    supervise(work, 4)


def test_mpi4py_serves_the_program_afterwards_and_may_finalize(init):
    def work(rank):
        init(rank, 3)
        from mpi4py import MPI

        assert MPI.COMM_WORLD.allgather(rank) == [0, 1, 2]
        assert not re.search(r"/dev/shm/mpich\S*$", Path("/proc/self/maps").read_text(), re.M)
        dist.destroy_process_group()
        MPI.Finalize()

    supervise(work, 3)


def test_mpi_that_has_started_alone_on_one_rank_is_explained_on_all(init):
    def work(rank):
        if rank == 1:
            from mpi4py import MPI
        with pytest.raises(RuntimeError, match=r"started on rank 1 .* only after init_process"):
            init(rank, 2)
        if rank == 1:
            MPI.Finalize()

    supervise(work, 2)


def test_a_rank_that_never_comes_is_named(init):
    with pytest.raises(ProcessRaisedException, match="ranks 1-2 did not make the group within 1 s"):
        supervise(lambda rank: init(rank, 3, timeout=timedelta(seconds=1)), 1)


def test_forked_workers_load_data_and_the_trace_has_all_ranks(init, tmp_path, capfd):
    def work(rank):
        os.environ.update(HCCL_MPI_TRACE=str(tmp_path / "trace.json"), HCCL_MPI_SUMMARY="1")
        init(rank, 2)
        for _ in range(2):
            for index, batch in enumerate(DataLoader(range(3), num_workers=2)):
                dist.all_reduce(batch)
                assert batch == 2 * index

    supervise(work, 2)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(each["name"] == "Allreduce" for each in events) == 2 * 6
    assert re.search(r"Allreduce +6 ", capfd.readouterr().err)


FAILURES = {
    "raise": (lambda: 1 / 0, ProcessRaisedException, "ZeroDivisionError"),
    "exit": (lambda: sys.exit(3), ProcessExitedException, "with exit code 3"),
    "kill": (lambda: signal.raise_signal(signal.SIGKILL), ProcessExitedException, "SIGKILL"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_spawn_learns_of_a_failure_while_the_others_compute(failure, init):
    fail, error_type, words = FAILURES[failure]

    def work(rank):
        init(rank, 2)
        dist.barrier()
        fail() if rank == 1 else time.sleep(2 * TIME_LIMIT)

    with pytest.raises(error_type, match=words) as caught:
        supervise(work, 2)
    assert caught.value.error_index == 1


def test_a_future_that_no_one_awaits_does_not_hold_back_a_failure(init):
    def work(rank):
        init(rank, 2)
        dist.barrier()
        if rank == 1:
            dist.all_reduce(torch.ones(1), async_op=True).get_future()
            sys.exit(3)
        time.sleep(2 * TIME_LIMIT)

    with pytest.raises(ProcessExitedException, match="with exit code 3"):
        supervise(work, 2)


def test_a_thread_that_outlives_the_main_one_gets_its_futures(init):
    def work(rank):
        def reduce_twice():
            try:
                for _ in range(2):  # The first begins before the main thread ends.
                    time.sleep(1.5 * rank)
                    dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
            except RuntimeError:
                os._exit(1)

        init(rank, 2)
        threading.Thread(target=reduce_twice).start()
        time.sleep(0.5)

    supervise(work, 2)


@pytest.mark.parametrize("call", [dist.all_reduce, lambda tensor: dist.recv(tensor, 2)])
def test_with_no_supervisor_a_killed_rank_is_an_error_on_the_others(call, init):
    def work(rank):
        init(rank, 3)
        with pytest.raises(RuntimeError, match=r"rank 2 .*ended"):
            dist.barrier()
            if rank == 2:
                signal.raise_signal(signal.SIGKILL)
            call(torch.ones(1))

    assert exit_codes(work, 3) == [0, 0, -signal.SIGKILL]


def test_rank_0_may_wait_for_its_child_to_exit_and_then_receive_from_it(init):
    def child():
        init(1, 2)
        dist.broadcast(torch.tensor(7), 1)

    def work(_):
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        init(0, 2)
        receiving = dist.broadcast(value := torch.tensor(0), 1, async_op=True)
        process.join()
        receiving.wait()
        assert (process.exitcode, value) == (0, 7)

    supervise(work, 1)


def test_ranks_of_two_hosts_join_and_outlive_no_failure():
    settings = {"PYTHONPATH": os.pathsep.join(sys.path)}
    job = cluster_job("1,1", PROGRAMS / "on_hosts.py", "010", env=settings, timeout=2 * TIME_LIMIT)
    assert job.returncode == 0, job.stderr
    lines = sorted(map(str.split, job.stdout.splitlines()))
    codes = {
        ending: [int(line[2]) for line in lines if line[:1] == [ending]]
        for ending in ("success", "exit", "kill")
    }
    assert codes["success"] == [0, 0, 0], job.stderr
    assert all(codes["exit"]) and codes["exit"][1] == 3, job.stderr
    assert all(codes["kill"]) and codes["kill"][1] == -signal.SIGKILL, job.stderr


def test_the_map_of_hosts_stays_short():
    hosts = [host for host in range(500) for _ in range(8)]
    assert process_mapping([*hosts, 500, 0]) == "(vector,(0,500,8),(500,1,1),(0,1,1))"


def test_a_sender_that_has_ended_stays_for_its_message_with_a_large_tag(init):
    def work(rank):
        init(rank, 2)
        dist.barrier()
        message, tag = torch.full((1 << 20,), rank), 2**31 - 1
        if rank == 1:
            return dist.send(message, 0, tag=tag)
        time.sleep(SECONDS_FOR_OTHERS_TO_END + 2)
        dist.recv(message, 1, tag=tag)
        assert message.all()

    supervise(work, 2)


@pytest.mark.parametrize("is_awaited", [False, True])
def test_silence_ends_a_rank_only_while_it_waits(is_awaited, init):
    def work(rank):
        init(rank, 2)
        from hccl_mpi.runtime.faults import lost_ranks

        fabric = dist.group.WORLD.comm._session.family.fabric
        elsewhere = SimpleNamespace(place_on_host={}, group=fabric.group)
        if rank == 0:
            lost_ranks.SILENCE_MEANS_DEATH = 0.2
            lost_ranks.start_watching(has_other_hosts=True)
            lost_ranks.note_query(-1, elsewhere, 1)
        for _ in range(200):
            time.sleep(0.01)
            if is_awaited:
                lost_ranks.is_lost(elsewhere, 1)

    assert exit_codes(work, 2) == [int(is_awaited), 0]
