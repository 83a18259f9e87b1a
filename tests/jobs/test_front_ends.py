"""A call has one outcome, whichever front end each rank came by."""

import re
import sys

import pytest
from commands import LAUNCHER, RUN, SHARED, counts_in
from launch import PROGRAMS, mpi_job, run_job
from scenarios import assert_passed, play, scenarios_of

pytestmark = pytest.mark.side_by_side


def scenarios_in_c(source):
    return re.findall(r"^SCENARIO\((\w+)\)", (PROGRAMS / source).read_text(), re.MULTILINE)


def play_in_c(build, source):
    def start_job(names):
        job = mpi_job(3, *RUN, "--summary=all", build(source, "-rdynamic", "-ldl"), *names)
        if "to MPI: " in job.stderr:
            pytest.fail(job.stderr)
        return job

    return play(start_job, scenarios_in_c(source))


@pytest.fixture(scope="module")
def ignored_arguments(build):
    return play_in_c(build, "ignored_arguments.c")


@pytest.fixture(scope="module")
def errors(build):
    return play_in_c(build, "errors.c")


@pytest.fixture(scope="module")
def mixed_front_ends():
    program = *LAUNCHER, PROGRAMS / "mixed_front_ends.py", 0
    return play(lambda names: mpi_job(3, *program, *names), scenarios_of("mixed_front_ends.py"))


@pytest.mark.parametrize("name", scenarios_in_c("ignored_arguments.c"))
def test_what_mpi_ignores_is_never_read(ignored_arguments, name):
    assert_passed(ignored_arguments, name)


@pytest.mark.parametrize("name", scenarios_in_c("errors.c"))
def test_errors_in_c(errors, name):
    assert_passed(errors, name)


@pytest.mark.parametrize("name", scenarios_of("mixed_front_ends.py"))
def test_mixed_front_ends(mixed_front_ends, name):
    assert_passed(mixed_front_ends, name)


@pytest.fixture
def launch(build):
    """Runs Python code that has `world` and, as `library`, programs/library.c."""

    def run(ranks, code, last_rank_first=""):
        start = f"""from mpi4py import MPI
world, library = MPI.COMM_WORLD, ctypes.CDLL(path := '{build("library.c", "-pthread", *SHARED)}')
handle = lambda comm: ctypes.c_void_p(comm.handle)"""

        def rank(first):
            return *LAUNCHER, "--summary", "-c", f"import ctypes, mpi4py\n{first}\n{start}\n{code}"

        last = ":", "-n", 1, sys.executable, *rank(last_rank_first)
        return mpi_job(ranks - 1, *rank(""), *last)

    return run


# ---- A library that ignores error codes ----


@pytest.mark.parametrize(
    "call",
    [
        "library.sum_of(handle(world), 3 + world.rank)",
        "library.later_sum_of(handle(world.Split()), 3 + world.rank)",
    ],
    ids=["blocking", "nonblocking"],
)
def test_a_librarys_mismatch_ends_the_job(launch, call):
    job = launch(2, f"world.Dup().Set_errhandler(MPI.ERRORS_RETURN)\n{call}\nprint('went on')")
    assert job.returncode and "went on" not in job.stdout
    assert "count: 3 on rank 0, 4 on rank 1" in job.stderr


def test_a_fatal_handler_on_the_parent_is_no_wish_to_go_on(launch):
    code = "world.Set_errhandler(MPI.ERRORS_ARE_FATAL)\n"
    job = launch(2, f"{code}library.sum_of(handle(world.Dup()), 3 + world.rank)\nprint('went on')")
    assert job.returncode and "went on" not in job.stdout and "4 on rank 1" in job.stderr


def test_threads_may_share_comm_self(launch):
    code = """from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(3) as threads:
    assert not any(threads.map(library.count_wrong_sums_alone, range(3)))"""
    assert launch(2, code).returncode == 0


def test_a_program_that_chose_to_handle_errors_goes_on(launch):
    code = """in_python, in_c, parent = world.Dup(), world.Dup(), world.Dup()
for comm in in_python, parent:
    comm.Set_errhandler(MPI.ERRORS_RETURN)
library.handle_errors(handle(in_c))
for comm in in_python, in_c, parent.Split().Dup():
    library.sum_of(handle(comm), 3 + world.rank)
print("went on to", library.sum_of(handle(world), 1))"""
    job = launch(2, code)
    assert job.returncode == 0 and job.stdout.count("went on to 2") == 2, job.stderr


# ---- Calls that cannot have the program's Python ----


# With the short interval, a thread that only waits for the GIL uses much of the processor.
@pytest.mark.parametrize("switch_interval", [5e-3, 1e-5])
def test_a_thread_makes_calls_while_its_extension_keeps_the_gil(launch, switch_interval):
    code = f"""import sys
sys.setswitchinterval({switch_interval})
ctypes.PyDLL(path).solve_in_a_thread()"""
    job = launch(3, code)
    assert counts_in(job) == (4, 0) and job.stdout.count("solved") == 3


def test_an_extension_takes_the_gil_for_good_while_a_plan_is_being_made(launch):
    code = """import gc, sys
gc.disable()  # A collection inside _current_frames can deadlock Python 3.11.
sys.setswitchinterval(1e-5)
libc, worker, threads = ctypes.PyDLL(None), ctypes.c_ulong(), len(sys._current_frames())
libc.pthread_create(ctypes.byref(worker), None, library.solve, None)
while len(sys._current_frames()) == threads:
    pass
libc.pthread_join(worker, None)"""
    job = launch(3, code)
    assert counts_in(job) == (4, 0) and job.stdout.count("solved") == 3


def test_a_destructor_runs_early_on_one_rank_and_at_shutdown_on_others(launch):
    code = """class Solver:
    def __del__(self, solve=library.solve):
        solve()

if world.rank < 2:
    solver = Solver()
    if world.rank == 0:
        del solver
elif world.rank == 2:
    ctypes.pythonapi.Py_AtExit(library.solve)
elif world.rank == 3:
    __import__("atexit").register(library.solve)
else:
    library.solve_at_exit()"""
    job = launch(5, code, last_rank_first="mpi4py.rc.finalize = False")
    assert counts_in(job) == (4, 0) and job.stdout.count("solved") == 5


# ---- Persistent calls ----

PERSISTENT_IN_C = """#include <mpi.h>
#include <stdio.h>
enum { COUNT = %d };
int main(void) {
    static MPI_Request requests[COUNT];
    static int sums[COUNT];
    int wrong = MPI_Init(0, 0);
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    for (int i = 0; i < COUNT; i++) {
        MPI_Allreduce_init(MPI_IN_PLACE, &sums[i], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                           MPI_INFO_NULL, &requests[i]);
    }
    for (int i = 0; i < COUNT; i++) {
        sums[i] = i;
        MPI_Start(&requests[i]), MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        MPI_Request_free(&requests[i]);
        wrong += sums[i] != 2 * i;
    }
    printf("%%d wrong\\n", wrong);
#endif
    return MPI_Finalize();
}"""
PERSISTENT_IN_PYTHON = """import array, mpi4py
mpi4py.rc.thread_level = %r
from mpi4py import MPI
sums = [array.array("i", [i]) for i in range(%d)]
for request in [MPI.COMM_WORLD.Allreduce_init(MPI.IN_PLACE, each) for each in sums]:
    request.Start(), request.Wait(), request.Free()
print(sum(each[0] != 2 * i for i, each in enumerate(sums)), "wrong")"""


@pytest.fixture(scope="module")
def has_persistent_calls(build):
    return "wrong" in run_job(["mpiexec", "-n", 1, build(PERSISTENT_IN_C % 1)], {}, 60).stdout


@pytest.mark.parametrize("level", ["multiple", "funneled"])
def test_persistent_calls_of_a_plain_c_rank_meet_pythons(build, has_persistent_calls, level):
    """There are more of them than MPICH has communicators."""
    if not has_persistent_calls:
        pytest.skip("this MPI has no persistent collectives for C")
    in_python = sys.executable, *LAUNCHER, "-c", PERSISTENT_IN_PYTHON % (level, 2100)
    job = mpi_job(1, *RUN, build(PERSISTENT_IN_C % 2100), ":", "-n", 1, *in_python)
    assert job.returncode == 0 and job.stdout.splitlines() == ["0 wrong"] * 2, job.stderr


ROOTED_IN_C = """#include <mpi.h>
int main(void) {
    int rank, own[2], all[4] = {0}, wrong = MPI_Init(0, 0);
    MPI_Request request;
    MPI_Datatype pair;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_Gather_init(own, 1, pair, all, 1, pair, 1, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
#ifndef OPEN_MPI /* Its own persistent collectives do not survive this. */
    MPI_Type_free(&pair), MPI_Type_vector(2, 1, 5, MPI_CHAR, &pair), MPI_Type_commit(&pair);
#endif
    for (int step = 0; step < 3; step++) {
        own[0] = own[1] = 10 * step + rank;
        MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        wrong += rank && (all[1] != 10 * step || all[3] != 10 * step + 1);
    }
    return wrong + MPI_Request_free(&request) + MPI_Finalize();
}"""


def test_a_persistent_call_that_goes_to_mpi_outlives_its_datatype(build, has_persistent_calls):
    if not has_persistent_calls:
        pytest.skip("this MPI has no persistent collectives for C")
    assert mpi_job(2, *RUN, build(ROOTED_IN_C)).returncode == 0


def test_many_persistent_calls_without_threads():
    job = mpi_job(2, *LAUNCHER, "-c", PERSISTENT_IN_PYTHON % ("funneled", 2100))
    assert job.returncode == 0 and job.stdout.splitlines() == ["0 wrong"] * 2, job.stderr
