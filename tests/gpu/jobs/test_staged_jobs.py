"""Whole jobs with GPU buffers."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from gpu_arrays import IS_STAND_IN
from launch import PROGRAMS

LAUNCHER = "-m", "hccl_mpi"
START = """import numpy as np, hccl_mpi
from gpu_cases import *
comm = MPI.COMM_WORLD
"""


@pytest.mark.parametrize(
    ("links", "path", "options"),
    [
        ("auto", "staged", "--seed 0"),
        ("p2p", "staged", "--seed 6 --any-level"),
        ("auto", "direct", "--seed 0"),
    ],
)
def test_random_programs_with_random_kinds_of_memory(mpi_job, links, path, options):
    program = PROGRAMS / "differential.py", "--gpus", "--programs", 1, *options.split()
    env = {"HCCL_MPI_LINKS": links, "HCCL_MPI_GPU_PATH": path}
    job = mpi_job(3, *LAUNCHER, *program, env=env, timeout=90)
    assert job.returncode == 0 and "all passed" in job.stdout, job.stdout + job.stderr


def build(source, folder):
    built = folder / "program"
    source = Path(__file__).parent / source
    command = "mpicc", "-D_GNU_SOURCE", "-pthread", source, "-ldl", "-o", built
    subprocess.run(command, env={"MPICH_CC": "gcc", "OMPI_CC": "gcc"} | os.environ, check=True)
    return built


@pytest.fixture(scope="module")
def compiled_program(tmp_path_factory):
    return build("gpu_program.c", tmp_path_factory.mktemp("build"))


@pytest.mark.parametrize("env", [{}, {"STAND_IN_OLD_DRIVER": 1}], ids=["new driver", "old driver"])
def test_a_compiled_program(mpi_job, compiled_program, env):
    job = mpi_job(2, "-m", "hccl_mpi.cli", "run", "--summary", compiled_program, env=env)
    assert job.stdout.count("passed") == 2, job.stderr
    assert re.search(r"GPU buffers: ranks 0-1 used GPU 0 \(.+\)", job.stderr)
    assert re.search(r"GPU buffers: \d calls of all ranks ran here through pinned", job.stderr)


def test_a_program_that_uses_no_gpu_does_not_start_the_driver(mpi_job):
    program = """import ctypes, numpy as np
from mpi4py import MPI
def communicate():
    MPI.COMM_WORLD.Sendrecv_replace(values := np.ones(3), 0 if MPI.COMM_WORLD.rank else 1)
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, values)
before = "libcuda" in open("/proc/self/maps").read()
communicate()
assert before == ("libcuda" in open("/proc/self/maps").read())
driver = ctypes.CDLL("libcuda.so.1")
assert driver.cuInit(0) == 0
communicate()
flags, is_active = ctypes.c_uint(), ctypes.c_int(1)
assert driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active)) == 0
print(is_active.value)"""
    job = mpi_job(2, *LAUNCHER, "-c", program)
    assert "".join(job.stdout.split()) == "00", job.stderr


@pytest.fixture
def driver_never_loaded(tmp_path):
    """The host seems to have a GPU, but an MPI that would load the driver cannot."""
    (tmp_path / "libcuda.so.1").touch()
    return {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


@pytest.mark.parametrize("values", ["bytearray(8)", "np.ones(2).view(np.recarray)"])
def test_another_thread_may_list_the_libraries(mpi_job, driver_never_loaded, values):
    """As threadpoolctl does, whose callback needs the GIL while it holds the loader's lock."""
    program = f"""import ctypes, threading, time, numpy as np
from mpi4py import MPI
MPI.COMM_WORLD.Bcast(values := {values})
has_lock = threading.Event()
@ctypes.CFUNCTYPE(ctypes.c_int)
def visit():
    has_lock.set()
    time.sleep(0.5)
    return 1
threading.Thread(target=ctypes.CDLL(None).dl_iterate_phdr, args=(visit, None)).start()
has_lock.wait()
MPI.COMM_WORLD.Bcast(values)"""
    job = mpi_job(2, *LAUNCHER, "-c", program, env=driver_never_loaded)
    assert job.returncode == 0, job.stderr


def test_another_thread_may_fork(mpi_job, driver_never_loaded, tmp_path):
    program = "-m", "hccl_mpi.cli", "run", build("forks.c", tmp_path)
    job = mpi_job(1, *program, env=driver_never_loaded, timeout=60)
    assert "passed" in job.stdout, job.stdout + job.stderr


def test_a_long_kernel_is_no_deadlock(mpi_job):
    program = """values = late(np.ones(2), 6 * RANK)
comm.Allreduce(MPI.IN_PLACE, values)
assert_holds(values, [2, 2])"""
    job = mpi_job(2, *LAUNCHER, "-c", START + program)
    assert job.returncode == 0 and "deadlock" not in job.stderr, job.stderr


def test_a_kernel_that_outlasts_the_timeout_ends_the_call_on_all_ranks(mpi_job):
    program = """own = hccl_mpi.Comm(comm, timeout=1)
values = late(np.ones(2), 4 * RANK)
try:
    own.Allreduce(MPI.IN_PLACE, values)
except hccl_mpi.CollectiveTimeout as error:
    print("timed out:", error)"""
    job = mpi_job(2, *LAUNCHER, "-c", START + program)
    assert job.stdout.count("timed out") == 2, job.stdout + job.stderr


def test_a_cuda_aware_mpi_gets_the_pointers_of_messages_and_windows(mpi_job):
    """Any MPI can read managed memory."""
    program = """values = late(np.array([RANK]), 0.1, kind="managed")
comm.Sendrecv_replace(values, NEXT, source=PREVIOUS)
assert_holds(values, [PREVIOUS])
MPI.Win.Create(values).Free()"""
    env = {"HCCL_MPI_CUDA_AWARE": 1}
    job = mpi_job(2, *LAUNCHER, "--summary", "-c", START + program, env=env)
    assert job.returncode == 0, job.stderr
    assert "2 transfers of all ranks went straight to a CUDA-aware MPI" in job.stderr


@pytest.mark.parametrize("is_on", [0, 1])
def test_an_open_mpi_whose_support_is_off_is_not_cuda_aware(mpi_job, tmp_path, is_on):
    """conda-forge's Open MPI 4 has these two symbols, and the support is off by default."""
    source = f"int MPIX_Query_cuda_support(void) {{ return 1; }} _Bool opal_cuda_support = {is_on};"
    command = "gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "mpi.so"
    subprocess.run(command, input=source, text=True, check=True)
    program = f"""from hccl_mpi.runtime import gpus
gpus.MPI.__file__ = "{tmp_path}/mpi.so"
print(gpus.mpi_is_cuda_aware.__wrapped__())"""
    job = mpi_job(1, "-c", program)
    assert job.stdout.strip() == str(bool(is_on)), job.stderr


def test_a_compiled_program_stays_with_a_cuda_aware_mpi(mpi_job, tmp_path):
    """Its kernel ends only after the message and the collective, like one that waits for a peer."""
    built = build("own_streams.c", tmp_path)
    env = {"HCCL_MPI_CUDA_AWARE": 1}
    job = mpi_job(2, "-m", "hccl_mpi.cli", "run", built, env=env, timeout=30)
    assert job.stdout.count("passed") == 2, job.stderr
    assert "stay with MPI, because this MPI is CUDA-aware" in job.stderr


def test_a_window_takes_managed_memory_on_any_mpi(mpi_job):
    program = """window = MPI.Win.Create(late(np.zeros(2), kind="managed"))
print(window.tomemory().nbytes)
window.Free()"""
    job = mpi_job(2, *LAUNCHER, "-c", START + program)
    assert job.stdout.count("16") == 2, job.stderr


@pytest.mark.skipif(not IS_STAND_IN, reason="only the stand-in fails on demand")
@pytest.mark.parametrize("before", ["", "comm.Bcast(late(np.ones(2)))"], ids=["unused", "used"])
def test_a_broken_driver_does_not_stop_messages_in_host_memory(mpi_job, before):
    program = f"""import gpu_arrays
{before}
values = np.array([RANK])
with gpu_arrays.failing("cuPointerGetAttributes", 999):
    comm.Sendrecv_replace(values, NEXT, source=PREVIOUS)
    assert comm.allgather(RANK) == [0, 1]
print(values == PREVIOUS)"""
    job = mpi_job(2, *LAUNCHER, "-c", START + program)
    assert job.stdout.count("True") == 2, job.stderr


@pytest.mark.skipif(not IS_STAND_IN, reason="only the stand-in fails on demand")
@pytest.mark.parametrize(
    ("call", "afterwards"),
    [
        ("comm.Send(values, 0) if RANK else comm.Recv(values, 1)", "time.sleep(60)"),
        ("both.Allreduce(values, np.zeros(2))", "sys.exit()"),
    ],
    ids=["message", "hand-over"],
)
def test_a_call_that_never_reaches_mpi_ends_the_job_even_if_caught(mpi_job, call, afterwards):
    program = f"""import gpu_arrays, sys, time
both = comm.Split(RANK).Create_intercomm(0, comm, NEXT)
values = late(np.ones(2))
try:
    with gpu_arrays.failing("cuMemcpyAsync", 700 * RANK):
        {call}
    print("returned")
except Exception:
    {afterwards}"""
    job = mpi_job(2, *LAUNCHER, "-c", START + program, timeout=40)
    assert job.returncode != 0 and "returned" not in job.stdout, job.stdout + job.stderr
    assert re.search(r"rank 1: MPI_\w+ failed on a GPU buffer: .*ILLEGAL_ADDRESS", job.stderr)


def test_a_test_that_passes_the_library_by_does_not_hang(mpi_job):
    program = """import ctypes
request = comm.Irecv(values := late(np.ones(2)), 0)
handle, flag, status = ctypes.c_uint64(request.handle % 2**64), ctypes.c_int(), bytes(64)
ctypes.CDLL(MPI.__file__).PMPI_Test(ctypes.byref(handle), ctypes.byref(flag), status)"""
    job = mpi_job(1, *LAUNCHER, "-c", START + program, env={"HCCL_MPI_CUDA_AWARE": 0}, timeout=60)
    assert job.returncode != 0 and "a wait or test that bypasses this library" in job.stderr


def test_a_trace_shows_calls_on_gpu_buffers(mpi_job, tmp_path):
    program = "comm.Allreduce(MPI.IN_PLACE, late(np.ones(2)))"
    job = mpi_job(2, *LAUNCHER, "-c", START + program, env={"HCCL_MPI_TRACE": tmp_path / "t.json"})
    assert job.returncode == 0, job.stderr
    trace = json.loads((tmp_path / "t.json").read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    assert sum(each.get("name") == "Allreduce" for each in events) == 2


def test_topo_shows_the_devices_and_the_path(mpi_job):
    job = mpi_job(2, "-m", "hccl_mpi.cli", "topo")
    assert "ranks 0-1: GPU 0 (" in job.stdout and "pinned host memory" in job.stdout, job.stderr
