"""What needs a process of its own: threads, exits, namespaces and much memory."""

import re
import time
from pathlib import Path
from textwrap import dedent

import pytest

pytestmark = pytest.mark.side_by_side

PREAMBLE = """
import os, time
from pathlib import Path
import numpy as np
from mpi4py import MPI
import hccl_mpi
rank = MPI.COMM_WORLD.rank

def engine_threads():
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "hccl:aicpu\\n"]
"""


@pytest.fixture
def run(mpi_job):
    def run(program, ranks=2, succeeds=True, timeout=25, **env):
        # With -m mpi4py, an exception on one rank ends the job.
        command = "-m", "mpi4py", "-c", PREAMBLE + dedent(program)
        job = mpi_job(ranks, *command, env=env, timeout=timeout)
        assert (job.returncode == 0) == succeeds, job.stdout + job.stderr
        return job

    return run


def test_one_engine_thread_serves_all_and_sleeps_when_idle(run):
    run("""
        comms, values = [hccl_mpi.Comm(MPI.COMM_WORLD) for _ in range(2)], np.ones(1 << 20)
        MPI.Request.Waitall([comms[0].Iallreduce(MPI.IN_PLACE, values), comms[1].Ibarrier()])
        (thread,) = engine_threads()

        def wakings():
            return [line for line in (thread / "status").open() if "ctxt_switches" in line]

        before = None
        while before != (before := wakings()):  # One that never rests runs into the time limit.
            time.sleep(0.1)
    """)


@pytest.mark.parametrize("call", ["comm.Allreduce(*given)", "comm.Iallreduce(*given).Wait()"])
def test_contiguous_arrays_meet_in_memory_order_with_no_warning(run, call):
    run(f"""
        import warnings
        comm = hccl_mpi.COMM_WORLD
        values = np.asfortranarray(np.arange(6.0).reshape(2, 3))
        given = values, (result := np.zeros((2, 3))), MPI.MAX
        warnings.simplefilter("error")
        {call}
        MPI.COMM_WORLD.Allreduce(values, expected := np.zeros((2, 3)), MPI.MAX)
        assert (result == expected).all() and (result != values).any()
    """)


def test_create_group_keeps_nothing_for_a_tag(run):
    run("""
        import ctypes, tracemalloc
        mallinfo = ctypes.CDLL(None).mallinfo
        class Usage(ctypes.Structure):
            _fields_ = [("fields", ctypes.c_int * 10)]
        mallinfo.restype = Usage
        comm, kept = hccl_mpi.Comm(MPI.COMM_WORLD), []
        group = comm.Get_group()
        tracemalloc.start()
        for first in 0, 3000:
            for tag in range(first, first + 3000):
                comm.Create_group(group, tag).Free()
            kept.append(tracemalloc.get_traced_memory()[0] + mallinfo().fields[7])
        assert kept[1] - kept[0] < 3000 * 40, kept
    """)


def test_a_finalizer_may_free_a_communicator_while_we_poll_mpi(run):
    run("""
        comm = hccl_mpi.Comm(MPI.COMM_WORLD)
        doomed = [comm.Dup() for _ in range(20)]

        def add(left, right, _):
            np.frombuffer(right)[:] += np.frombuffer(left)
            del doomed[-1:]

        op = MPI.Op.Create(add, commute=True)
        for _ in range(5):
            time.sleep(0.05 * rank)
            request = MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, total := np.ones(1), op)
            time.sleep(0.05 * rank)
            comm.Barrier()
            request.Wait()
            assert total == 2
    """)


def test_shared_memory_belongs_to_the_process(run):
    run("""
        comms = [hccl_mpi.Comm(MPI.COMM_WORLD, links="auto") for _ in range(2)]
        comms += [comms[0].Split(0, -rank) for _ in range(100)]
        for comm in comms:
            comm.Allreduce(MPI.IN_PLACE, values := np.ones(50_000))
            assert (values == 2).all() and "memory is on;" in str(comm.explain("Allreduce"))
        # Both ranks' segments, and this one's board.
        assert Path("/proc/self/maps").read_text().count("/memfd:hccl_mpi") == 3
    """)


@pytest.mark.parametrize(
    ("limit", "said", "link"),
    [
        (400_000, "is on, with rings shrunk to 64 KiB", "shared_memory"),
        (20_000, "is off, because rank 2 could not make its segment", "p2p"),
    ],
)
def test_ranks_shrink_or_fall_back_together(run, limit, said, link):
    program = f"""
        import resource
        hccl_mpi.Comm(MPI.COMM_WORLD, links="p2p").Barrier()  # MPI has made its own files by now.
        if rank == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, resource.RLIM_INFINITY))
        comm = hccl_mpi.Comm(MPI.COMM_WORLD, links="auto", engine="AIV")
        explanation = comm.explain("Allreduce", 1 << 20)
        assert {said!r} in str(explanation) and explanation.link == {link!r}
        values = np.arange(210_000) + rank
        comm.Alltoallv(values, received := np.empty_like(values))
        MPI.COMM_WORLD.Alltoallv(MPI.IN_PLACE, values)
        assert (received == values).all()
        comm.Allreduce(MPI.IN_PLACE, received)
        assert (received == MPI.COMM_WORLD.allreduce(values)).all()
    """
    run(program, ranks=3)


def test_without_thread_multiple_nonblocking_calls_go_to_mpi(run):
    program = """
        comm, values = hccl_mpi.Comm(MPI.COMM_WORLD, engine="aicpu"), np.ones(5)
        comm.Allreduce(MPI.IN_PLACE, values)
        comm.Iallreduce(MPI.IN_PLACE, values).Wait()
        request = comm.Allreduce_init(MPI.IN_PLACE, values)
        for _ in range(2):
            request.Start()
            MPI.Request.Waitall([request])
        assert (values == 16).all()
        assert comm.stats().calls == 1
        assert comm.stats().handed_to_mpi == {"no MPI_THREAD_MULTIPLE": 2}
        assert comm.explain("Allreduce", blocking=False).engine == "mpi"
        assert not engine_threads()

        total = np.zeros(5)
        request = comm.Allreduce_init(np.ones(5), total)
        others = [np.full(5, 7.0) for _ in range(20)]  # They would get the memory of a freed one.
        request.Start()
        request.Wait()
        assert (total == 2).all()
    """
    run(program, MPI4PY_RC_THREAD_LEVEL="funneled")


@pytest.mark.parametrize("ending", ["", "MPI.Finalize()"])
def test_exit_with_calls_pending_is_clean(run, ending):
    job = run(
        f"""
        comms = [hccl_mpi.Comm(MPI.COMM_WORLD, links=links) for links in ("auto", "p2p")]
        arrays = [comm.empty(1 << 19) for comm in comms]
        for values in arrays:
            values[:] = 1
        time.sleep(0.1 * (rank == 2))
        requests = [comm.Iallreduce(MPI.IN_PLACE, each) for comm, each in zip(comms, arrays)]
        if rank == 2:  # The others have left by now, and still owe their part.
            MPI.Request.Waitall(requests)
            assert all((values == 3).all() for values in arrays)
        {ending}
        """,
        ranks=3,
    )
    # MPICH may complain of a busy mutex, if our thread was inside MPI as Finalize began.
    assert "Traceback" not in job.stderr and "hccl" not in job.stderr


def mappings_of(pid):
    try:
        return Path(f"/proc/{pid}/maps").read_text()
    except OSError:
        return ""


def test_a_killed_job_leaves_no_memory_behind(run):
    job = run(
        """
        comm = hccl_mpi.Comm(MPI.COMM_WORLD, links="auto")
        values = comm.empty(1000)
        pids = comm.allgather(os.getpid())
        if rank == 0:
            print("pids", *pids, "\\n", Path("/proc/self/maps").read_text(), flush=True)
            time.sleep(0.2)
            os.kill(os.getpid(), 9)
        comm.Barrier()
        """,
        succeeds=False,
    )
    # Both ranks' rings and arrays, and a board. They end with the last process that has them.
    rights = re.findall(r" (r.)-s .* /memfd:hccl_mpi \(deleted\)", job.stdout)
    assert sorted(rights) == ["r-"] + 4 * ["rw"]  # The peer's array can only be read.
    deadline = time.monotonic() + 10
    for pid in re.search(r"pids (\d+) (\d+)", job.stdout).groups():
        while "memfd:hccl_mpi" in mappings_of(pid):
            assert time.monotonic() < deadline, f"process {pid} still holds its shared memory"
            time.sleep(0.05)


def test_an_unusable_dev_shm_makes_no_difference(run):
    job = run("""
        import ctypes
        hccl_mpi.Comm(MPI.COMM_WORLD, links="p2p").Barrier()  # Until here MPI needs /dev/shm.
        libc, new_mounts, private_tree, read_only = ctypes.CDLL(None), 0x20000, 0x44000, 1
        if libc.unshare(new_mounts) or libc.mount(None, b"/", None, private_tree, None):
            print("no namespace")
        else:
            assert libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", read_only, b"size=4k") == 0
        comm = hccl_mpi.Comm(MPI.COMM_WORLD, links="auto", engine="AIV")
        values = comm.empty(1 << 20)
        values[:] = 1
        comm.Allreduce(MPI.IN_PLACE, values)
        assert (values == 2).all() and "shared memory is on;" in str(comm.explain("Allreduce"))
    """)
    if "no namespace" in job.stdout:
        pytest.skip("this user cannot make a mount namespace")


def test_a_count_past_2_to_the_31(run):
    available = int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
    if available < 8 << 30:
        pytest.skip("needs 8 GiB of free memory")
    program = """
        values = np.full((1 << 31) + 67, rank + 1, "i1")
        values[-1] = 10
        hccl_mpi.Comm(MPI.COMM_WORLD).Allreduce(MPI.IN_PLACE, values)
        assert (values[:-1].min(), values[:-1].max(), values[-1]) == (3, 3, 20)
        comm = hccl_mpi.Comm(MPI.COMM_WORLD, links="p2p")
        values[-1] = 30 + rank
        comm.Bcast(values, 1)
        assert values[-1] == 31 and comm.stats().scratch_bytes <= 16 << 20
        run = (1 << 30) + 8
        halves = MPI.BYTE.Create_vector(2, run, run + 1).Commit()
        values[run] = values[2 * run] = 40 + rank
        comm.Bcast([values, 1, halves], 1)
        assert (values[run], values[2 * run]) == (40 + rank, 41)
        assert comm.stats().scratch_bytes <= 16 << 20
    """
    run(program, timeout=150)  # A virtual machine may take long to find its first pages.


def test_ranks_may_differ_in_thread_level(mpi_job):
    program = dedent("""
        import os, mpi4py
        if (os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]) == "1":
            mpi4py.rc.thread_level = "funneled"
        import numpy as np, hccl_mpi
        hccl_mpi.COMM_WORLD.Iallreduce(np.ones(1), total := np.zeros(1)).Wait()
        assert total == 2 and hccl_mpi.COMM_WORLD.stats().handed_to_mpi
    """)
    job = mpi_job(2, "-m", "mpi4py", "-c", program, timeout=30)
    assert job.returncode == 0, job.stderr


def test_a_signal_handler_cannot_take_the_result_of_a_lower_case_call(run):
    run("""
        import signal
        comm, errors = hccl_mpi.Comm(MPI.COMM_WORLD), []

        def handler(*_):
            try:
                comm.allreduce(100.0)
            except hccl_mpi.HcclError as error:
                errors.append(str(error))

        comm.allreduce(1.0)
        signal.signal(signal.SIGALRM, handler)
        if rank == 0:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
        else:
            time.sleep(0.6)
        assert comm.allreduce(1.0) == 2
        assert rank or "during another lower-case collective" in errors[0]
    """)


def test_an_op_may_abort_on_every_rank(run):
    run("""
        comm = hccl_mpi.Comm(MPI.COMM_WORLD)

        def refuse(*_):
            time.sleep(0.05 + 0.5 * rank)
            comm.abort("bad value")

        try:
            comm.Allreduce(np.ones(4), np.empty(4), MPI.Op.Create(refuse, commute=True))
        except hccl_mpi.HcclError as error:
            assert "rank 0 aborted" in str(error)
        else:
            raise AssertionError("the call has returned")
    """)
