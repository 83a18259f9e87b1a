import json
from collections import defaultdict
from itertools import pairwise

import pytest
from cluster import cluster_job
from commands import LAUNCHER, RUN

pytestmark = pytest.mark.side_by_side

PRELUDE = """
import os, signal, time
import numpy as np
from mpi4py import MPI
import hccl_mpi
world, data = MPI.COMM_WORLD, np.ones(1000, np.float32)
"""


def calls_in(path, ours=True):
    """Each world rank's calls, or its other ones. It checks the file as a viewer would."""
    events = json.loads(path.read_text())["traceEvents"]
    named = {(each["pid"], each["tid"]) for each in events if each["name"] == "thread_name"}
    tracks, calls = defaultdict(list), defaultdict(list)
    for each in events:
        if each["ph"] == "X" and each["name"] != "waiting":
            assert each["ts"] >= 0 and 0 <= each["args"].get("waited_us", 0) <= each["dur"]
            tracks[each["pid"], each["tid"]].append(each)
            if ("engine" in each["args"]) == ours:
                calls[each["pid"] - 1].append(each)
    assert set(tracks) <= named
    for track in tracks.values():
        assert all(one["ts"] + one["dur"] <= next_["ts"] + 0.01 for one, next_ in pairwise(track))
    return calls, events


def only(calls, name):
    (call,) = (each for each in calls if each["name"] == name)
    return call


def test_one_timeline_in_which_the_late_rank_stands_out(mpi_job, tmp_path):
    program = """
from hccl_mpi.native import ffi
from hccl_mpi.native import lib
if world.rank == 0:  # As the exit summary does, before the trace starts or after.
    lib.hccl_time_calls(ffi.NULL, 0)
part = world.Split(world.rank // 2)
part.Set_name('a "quoted" name')
if world.rank == 2:
    time.sleep(0.4)  # The others have written by now.
part = hccl_mpi.Comm(part)
part.Bcast(data)
time.sleep(0.4 * (world.rank < 2))
comm, other = hccl_mpi.COMM_WORLD, hccl_mpi.Comm(world.Dup(), algo="ring")
lib.hccl_time_calls(ffi.NULL, 0)
time.sleep(0.5 * (world.rank == 1))
request = other.Iallgather(data, np.empty(3000, np.float32))
comm.Allreduce(data, data.copy())
request.Wait()
comm.batch_send_recv([(data, comm.rank)], [(data.copy(), comm.rank)])
"""
    path = tmp_path / "trace.json"
    path.write_text('{"traceEvents": [' + "old " * 10_000)
    job = mpi_job(3, "-c", PRELUDE + program, env={"HCCL_MPI_TRACE": path})
    assert job.returncode == 0, job.stderr
    calls, events = calls_in(path)
    for rank in range(3):
        names = sorted(each["name"] for each in calls[rank])
        assert names == ["Allgather", "Allreduce", "Bcast", "batch_send_recv"]
    sums = [only(calls[rank], "Allreduce") for rank in range(3)]
    assert min(sums[0]["args"]["waited_us"], sums[2]["args"]["waited_us"]) > 250_000
    assert sums[1]["args"]["waited_us"] < sums[0]["args"]["waited_us"] / 2
    assert (sums[0]["args"]["bytes"], sums[0]["args"]["engine"]) == (4000, "host")
    gather = only(calls[0], "Allgather")
    assert gather["args"]["engine"] == "aicpu" and "ring" in gather["args"]["algorithm"].lower()
    assert gather["tid"] != sums[0]["tid"]
    assert any('a "quoted" name' in each["args"]["name"] for each in events[2:4])


@pytest.mark.parametrize("launcher", [[], LAUNCHER])
def test_events_have_sites_names_and_the_programs_own_waits(mpi_job, tmp_path, launcher):
    program = """
pair = hccl_mpi.COMM_WORLD.Dup()
pair.Set_name("halos")
peer = 1 - pair.rank
def exchange():
    pair.Sendrecv(data, peer, 7 + pair.rank, data.copy())
    MPI.Request.Waitall([pair.Irecv(data.copy(), peer), pair.Isend(data, peer, 3)])
    pair.sendrecv("text", peer, 5)
    pair.Iallreduce(MPI.IN_PLACE, data).Wait()
    pair.Barrier()
exchange()
"""
    (script := tmp_path / "app.py").write_text(source := PRELUDE + program)
    job = mpi_job(2, *launcher, script, env={"HCCL_MPI_TRACE": (path := tmp_path / "trace.json")})
    assert job.returncode == 0, job.stderr
    (ours, events), (others, _) = calls_in(path), calls_in(path, ours=False)
    line = source.splitlines().index("def exchange():") + 1
    sites = [f"app.py:{line + n} in exchange" for n in range(1, 6)]
    assert [each["args"]["site"] for each in ours[0]] == sites[3:]
    waits = [each for each in others[0] if each["args"].get("site") in sites]
    assert [each["name"] for each in waits] == ["Sendrecv", "Waitall", "sendrecv", "Wait"]
    message = {"communicator": "halos", "dest": 1, "sendtag": 7, "source": 1, "recvtag": 8}
    assert waits[0]["args"] == {"site": sites[0], "bytes": 8000, **message}
    assert (waits[1]["args"]["recvtag"], waits[2]["args"]["recvtag"]) == (3, 5)
    titles = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    assert titles[ours[0][0]["tid"]].startswith("halos ")


def test_compiled_code_has_lines_and_its_messages_crowd_out_no_collective(build, mpi_job, tmp_path):
    source = """#include <mpi.h>
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_set_name(MPI_COMM_WORLD, "all");
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0, got; i < 70000; i++)
        MPI_Sendrecv(&i, 1, MPI_INT, 0, 4, &got, 1, MPI_INT, 0, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}"""  # noqa: E501
    job = mpi_job(1, *RUN, build(source, "-g"), env={"HCCL_MPI_TRACE": (path := tmp_path / "t")})
    assert job.returncode == 0 and "the trace lacks" in job.stderr, job.stderr
    (ours, events), (others, _) = calls_in(path), calls_in(path, ours=False)
    assert only(ours[0], "Barrier")["args"]["site"] == "source.c:5 in main"
    assert others[0][-1]["args"]["site"] == "source.c:7 in main"
    assert any(each["args"]["name"].startswith("all ") for each in events[2:8])


def test_dropped_calls_are_counted_and_an_error_loses_nothing(mpi_job, tmp_path):
    program = """
from hccl_mpi.observe import tracing
tracing.ROOM = 50
comm = hccl_mpi.COMM_WORLD
for _ in range(400):
    comm.Barrier()
comm.Allreduce(MPI.IN_PLACE, data[: 5 + comm.rank])
"""
    path = tmp_path / "trace.json"
    job = mpi_job(2, "-c", PRELUDE + program, env={"HCCL_MPI_TRACE": path})
    assert job.returncode and "MismatchError" in job.stderr
    calls, events = calls_in(path)
    for rank in range(2):
        marks = [each for each in events if each["ph"] == "i" and each["pid"] == rank + 1]
        dropped = sum(mark["args"]["count"] for mark in marks)
        assert dropped and dropped + len(calls[rank]) == 401
        assert f"rank {rank}: the trace lacks {dropped} calls" in job.stderr
        assert calls[rank][-1]["args"]["failed"]


def test_a_killed_job_leaves_its_trace(mpi_job, tmp_path):
    program = """
comm = hccl_mpi.COMM_WORLD
comm.Allreduce(MPI.IN_PLACE, data)
if comm.rank == 0:
    while os.popen("cat $HCCL_MPI_TRACE").read().count("Allreduce") < 2:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)
comm.Barrier()
"""
    path = tmp_path / "trace.json"
    assert mpi_job(2, "-c", PRELUDE + program, env={"HCCL_MPI_TRACE": path}).returncode
    calls, _ = calls_in(path)
    assert calls[0][0]["name"] == calls[1][0]["name"] == "Allreduce"


def test_bad_settings_raise_on_all_ranks(mpi_job, tmp_path):
    program = f"""
import pytest
good = {str(tmp_path / "trace.json")!r}
for paths, complaint in [
    ([good, good + "/x"], r"cannot be written: .* \\(on rank 1\\)"),
    ([{str(tmp_path)!r}] * 2, "cannot be written: Is a directory"),
    ([good, good + "2"], "another file on rank 1"),
    ([good, ""], "HCCL_MPI_TRACE: set on rank 0, unset on rank 1"),
]:
    os.environ["HCCL_MPI_TRACE"] = paths[world.rank]
    with pytest.raises(hccl_mpi.HcclError, match=complaint):
        hccl_mpi.Comm(world)
"""
    (tmp_path / "cases.py").write_text(PRELUDE + program)
    job = mpi_job(2, "-m", "mpi4py", tmp_path / "cases.py")
    assert job.returncode == 0, job.stderr


def test_the_clocks_of_hosts_are_aligned(tmp_path):
    program = """
if MPI.Get_processor_name() == "host2":
    time.time_ns = lambda true=time.time_ns: true() + 100 * 10**9
hccl_mpi.COMM_WORLD.Barrier()
"""
    path = tmp_path / "trace.json"
    job = cluster_job("1,2", "-c", PRELUDE + program, env={"HCCL_MPI_TRACE": path})
    assert job.returncode == 0, job.stderr
    barriers = [call for (call,) in calls_in(path)[0].values()]
    assert len(barriers) == 3
    # No rank leaves a barrier before all have entered it.
    last_entry = max(each["ts"] for each in barriers)
    assert last_entry < min(each["ts"] + each["dur"] for each in barriers) + 50_000
