"""C and Fortran programs under `hccl-mpi run`, and C libraries under the launcher."""

import os
import re
import shutil
import sys
import sysconfig
import venv

import pytest
from commands import LAUNCHER, RUN, SHARED, counts_in
from launch import EXAMPLES, PROGRAMS, mpi_job, run_job

pytestmark = pytest.mark.side_by_side


@pytest.mark.parametrize(
    ("ranks", "links", "level"), [(3, "auto", ""), (4, "auto", "threads"), (3, "p2p", "threads")]
)
def test_every_collective_gives_mpis_bytes(build, ranks, links, level):
    command = *RUN, "--summary", build("collectives.c"), *level.split()
    job = mpi_job(ranks, *command, env={"HCCL_MPI_LINKS": links})
    here, handed_over = counts_in(job)
    assert f"{here + handed_over} calls were right" in job.stdout
    assert handed_over == (0 if level else 1)


@pytest.mark.parametrize("binding", ["INCLUDED", "MODULE", "F08"])
def test_fortrans_bindings(build, binding):
    flags = f"-D{binding}", "-fallow-argument-mismatch"
    job = mpi_job(3, *RUN, "--summary", build("bindings.F90", *flags, compiler="mpif90"))
    assert sum(counts_in(job)) == 6
    assert counts_in(job)[1] == ("1 for Alltoallw with a request" in job.stderr)


def test_a_fortran_library_under_the_launcher(build):
    flags = "-DINCLUDED", "-DLIBRARY", "-fallow-argument-mismatch", *SHARED
    library = build("bindings.F90", *flags, compiler="mpif90")
    program = f"import ctypes; ctypes.CDLL('{library}').solve()"
    assert counts_in(mpi_job(2, *LAUNCHER, "--summary", "-c", program)) in ((6, 0), (5, 1))


def test_ialltoallw_from_fortran_meets_pythons(build):
    library = build("alltoallw.F90", "-fallow-argument-mismatch", *SHARED, compiler="mpif90")
    program = f"""import ctypes, numpy as np
fortran = ctypes.CDLL('{library}')
from mpi4py import MPI
world, received = MPI.COMM_WORLD, np.zeros(2, "i")
sent, blocks = np.full(2, world.rank + 5, "i"), ([1, 1], [0, 4], [MPI.INT] * 2)
if world.rank:
    world.Ialltoallw([sent, *blocks], [received, *blocks]).Wait()
else:
    fortran.exchange(sent.ctypes, received.ctypes)
assert received.tolist() == [5, 6]"""
    job = mpi_job(2, *LAUNCHER, "-c", program)
    assert job.returncode == 0, job.stderr


def test_a_mismatch_ends_the_job_and_names_the_rank(build):
    job = mpi_job(3, *RUN, build("situations.c"), "mismatch")
    assert job.returncode and "went on" not in job.stdout
    assert "count: 3 on ranks 0-1, 4 on rank 2" in job.stderr


@pytest.mark.parametrize("situation", ["handler", "nonblocking"])
def test_the_communicators_handler_gets_the_error(build, situation):
    job = mpi_job(3, *RUN, "--summary", build("situations.c"), situation)
    # MPI_Waitall has only MPI_ERR_IN_STATUS to give, so the cause is also printed.
    assert job.stdout.count("handler: ") == 3 == len(re.findall("Error: .*4 on rank 2", job.stderr))
    assert situation == "nonblocking" or len(re.findall("handler: .*4 on rank 2", job.stdout)) == 3
    assert job.stdout.count("failed on 3 ranks") == 3 and counts_in(job) == (1, 0)


def test_a_timeout_names_the_absent_rank(build):
    job = mpi_job(3, *RUN, build("situations.c"), "absent", env={"HCCL_EXEC_TIMEOUT": 0.5})
    assert job.returncode and "rank 1 did not" in job.stderr


def test_the_program_and_its_children_see_nothing_of_python(build):
    command = "env", "-u", "LC_CTYPE", "LANG=C", "LD_PRELOAD=libm.so.6"
    plain, ours = (
        run_job(["mpiexec", "-n", 1, *command, *run, build("situations.c"), "surroundings"], {}, 60)
        for run in ((), (sys.executable, *RUN))
    )
    assert (ours.stdout, ours.returncode) == (plain.stdout, 7), ours.stderr
    assert "fatal 1" in ours.stdout and "LD_PRELOAD=libm.so.6\n" in ours.stdout


@pytest.mark.parametrize("returning", ["world", "self"])
def test_an_error_of_no_communicator_reaches_the_same_handler_as_on_mpi(build, returning):
    plain, ours = (
        run_job(["mpiexec", "-n", 1, *run, build("situations.c"), returning], {}, 60)
        for run in ((), (sys.executable, *RUN))
    )
    assert ("refused 1" in ours.stdout) == ("refused 1" in plain.stdout), ours.stderr
    assert bool(ours.returncode) == bool(plain.returncode)


def test_settings_traces_and_own_algorithms_apply_behind_a_wrapper(build, tmp_path):
    settings = {"HCCL_ALGO": "allreduce=swing", "HCCL_MPI_TRACE": tmp_path / "trace.json"}
    options = "--summary=all", "--load", EXAMPLES / "swing_allreduce.py"
    job = mpi_job(2, *RUN, *options, "sh", "-c", f"{build('situations.c')} sum; true", env=settings)
    assert counts_in(job) == (1, 0) and job.stderr.count("summary of rank") == 2
    assert "swing" in (tmp_path / "trace.json").read_text() and "no call ran" not in job.stderr


def test_a_compiled_program_does_not_wait_for_numpy_to_load(build):
    job = mpi_job(2, *RUN, build("situations.c"), "sum", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert "hccl_mpi.runtime.planner" in job.stderr
    assert not any(each in job.stderr for each in ("numpy", "dataclasses", "hccl_mpi.executors"))


def test_a_thread_may_free_a_communicator_that_the_library_is_looking_at(build):
    job = mpi_job(1, *RUN, build("free_beside_handler.c", "-pthread"))
    assert (job.returncode, job.stdout) == (0, "ended\n"), job.stderr


def test_a_bad_setting_ends_the_job(build):
    job = mpi_job(2, *RUN, build("situations.c"), "sum", env={"HCCL_BUFFSIZE": "much"})
    assert job.returncode and "HCCL_BUFFSIZE is 'much'" in job.stderr and "sum" not in job.stdout


TOOL = """#include <mpi.h>
#include <stdio.h>
int MPI_Finalize(void) { puts("the tool ran"); return PMPI_Finalize(); }
"""


def test_another_tool_is_chained(build):
    preload = f"LD_PRELOAD={build(TOOL, *SHARED)}"
    command = "env", preload, sys.executable, *RUN, "--summary", build("situations.c"), "sum"
    job = run_job(["mpiexec", "-n", 2, *command], {}, 60)
    assert counts_in(job) == (1, 0) and job.stdout.count("the tool ran") == 2


def test_a_static_program_runs_and_says_so(build):
    job = mpi_job(1, *RUN, build("int main(void) { return 0; }", "-static", compiler="gcc"))
    assert job.returncode == 0 and "is linked statically" in job.stderr


def python_flags():
    folder, version = map(sysconfig.get_config_var, ("LIBDIR", "LDVERSION"))
    headers = sysconfig.get_path("include")
    return f"-I{headers}", f"{folder}/libpython{version}.so.1.0", f"-Wl,-rpath,{folder}"


@pytest.mark.parametrize(
    "way", ["never", "if needed", "from a config", "on rank 0", "with modules"]
)
def test_a_program_may_start_and_end_its_own_python(build, way):
    job = mpi_job(2, *RUN, "--summary", build("own_python.c", *python_flags()), way)
    assert counts_in(job) == (2, 0)
    assert job.stdout.count("42") == {"never": 0, "on rank 0": 1}.get(way, 2)


def test_a_programs_python_has_its_own_path_and_virtual_environment(build, tmp_path):
    venv.create(own := tmp_path / "own")
    packages = own / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
    (tmp_path / "first.py").write_text("factor = 6")
    (packages / "second.py").write_text("factor = 7")
    program = build("own_python.c", *python_flags()), "with a path", tmp_path
    job = mpi_job(1, *RUN, "--summary", "env", f"PATH={own}/bin:{os.environ['PATH']}", *program)
    assert counts_in(job) == (2, 0) and job.stdout == f"42 {tmp_path}\n"


def test_a_program_with_another_installation_of_python_stays_with_mpi(build, tmp_path):
    headers, library, _ = python_flags()
    program = build(
        "own_python.c", headers, shutil.copy(library, tmp_path), f"-Wl,-rpath,{tmp_path}"
    )
    job = mpi_job(1, *RUN, program, "never")
    assert job.returncode == 0 and f"the program's own Python, {tmp_path}" in job.stderr


HOST = """#include <dlfcn.h>
int main(int count, char **words) {
    void (*run)(void) = dlsym(dlopen(words[1], RTLD_NOW), words[2]);
    run();
}"""


def test_a_plugin_may_bring_mpi_or_python(build):
    host = build(HOST, "-ldl", compiler="gcc")
    job = mpi_job(2, *RUN, "--summary", host, build("situations.c", *SHARED), "whole_program")
    assert counts_in(job) == (1, 0)
    source = """#include <Python.h>
void run(void) { Py_Initialize(), PyRun_SimpleString("print(6 * 7)"), Py_Finalize(); }"""
    job = mpi_job(1, *RUN, host, build(source, *SHARED, *python_flags(), compiler="gcc"), "run")
    assert (job.returncode, job.stdout) == (0, "42\n")


def test_mpi_may_start_in_a_librarys_constructor(build):
    source = """#include <mpi.h>
__attribute__((constructor)) static void start(void) { MPI_Init(0, 0); }
int solve(void) { return MPI_Barrier(MPI_COMM_WORLD) + MPI_Finalize(); }"""
    program = build("int solve(void); int main(void) { return solve(); }", build(source, *SHARED))
    assert counts_in(mpi_job(2, *RUN, "--summary", program)) == (1, 0)


@pytest.mark.parametrize("flags", [["-fno-pie", "-no-pie"], ["-fsanitize=address"]])
def test_ways_of_linking(build, flags):
    source = """#include <mpi.h>
int main(void) {
    int (*volatile barrier)(MPI_Comm) = MPI_Barrier;
    MPI_Init(0, 0);
    return barrier(MPI_COMM_WORLD) + MPI_Finalize();
}"""
    lenient = {"ASAN_OPTIONS": "detect_leaks=0:replace_intrin=0"}  # MPICH reads past a buffer.
    job = mpi_job(2, *RUN, "--summary", build(source, *flags), env=lenient)
    assert counts_in(job) == (1, 0)


def test_a_weak_symbol_tells_whether_mpi_has_a_function(build):
    source = """#include <stdio.h>
int MPI_Init(void *, void *), MPI_Finalize(void), MPI_Barrier_init() __attribute__((weak));
int main(void) { MPI_Init(0, 0), puts(MPI_Barrier_init ? "new" : "old"); return MPI_Finalize(); }"""
    plain = run_job(["mpiexec", "-n", 1, program := build(source)], {}, 60)
    assert mpi_job(1, *RUN, program).stdout == plain.stdout != ""


def test_a_wrapper_may_set_up_another_python(build):
    script = f"PYTHONHOME=/nowhere PYTHONPATH=/nowhere {build('situations.c')} sum"
    assert counts_in(mpi_job(2, *RUN, "--summary", "sh", "-c", script)) == (1, 0)


@pytest.mark.parametrize("situation", ["reused requests", "freed directly", "first calls", "pairs"])
def test_handles_keep_their_meaning(build, situation):
    job = mpi_job(2, *RUN, build("handles.c", "-pthread"), situation)
    assert job.returncode == 0 and job.stdout.count("right") == 2, job.stderr


def test_minloc_and_maxloc_of_fortrans_pairs_run_here(build):
    job = mpi_job(3, *RUN, "--summary", build("handles.c", "-pthread"), "locations")
    assert counts_in(job) == (24, 0) and job.stdout.count("right") == 3


FREED_BEHIND_PYTHONS_BACK = """\
import ctypes
import numpy as np
from mpi4py import MPI
import hccl_mpi

mpi = ctypes.CDLL(MPI.__file__)

def directly_duplicated(comm):
    made = MPI.Intracomm()
    mpi.PMPI_Comm_dup(ctypes.c_void_p(comm.handle), ctypes.c_void_p(MPI._addressof(made)))
    return made

old, total = {make}, np.ones(1)
mpi.PMPI_Comm_free(ctypes.c_void_p(MPI._addressof(old)))
directly_duplicated(MPI.COMM_SELF).Allreduce(MPI.IN_PLACE, total)
print(total[0])
"""


@pytest.mark.parametrize(
    "make", ["MPI.COMM_WORLD.Dup()", "hccl_mpi.Comm(directly_duplicated(MPI.COMM_WORLD))"]
)
def test_the_handle_of_a_communicator_from_python_may_come_back_for_other_ranks(make):
    job = mpi_job(2, *LAUNCHER, "-c", FREED_BEHIND_PYTHONS_BACK.format(make=make))
    assert (job.returncode, job.stdout.count("1.0")) == (0, 2), job.stdout + job.stderr


def test_all_front_ends_meet(build):
    job = mpi_job(3, *LAUNCHER, PROGRAMS / "three_front_ends.py", build("situations.c", *SHARED))
    assert job.returncode == 0 and job.stdout.count("all met") == 3, job.stderr


@pytest.mark.parametrize("setting", ["", "0"])
def test_the_launcher_has_a_summary_without_mpi4py(build, setting):
    program = f"import ctypes; ctypes.CDLL('{build('situations.c', *SHARED)}').whole_program()"
    job = mpi_job(2, *LAUNCHER, "--summary", "-c", program, env={"HCCL_MPI_INTERPOSE": setting})
    assert job.returncode == 0 and job.stdout.count("sum 2") == 2
    assert ("HCCL_MPI_INTERPOSE is 0" if setting else "1 calls ran here") in job.stderr


def test_a_serial_library_keeps_its_stubs(build):
    stubs = """int MPI_Init(void *count, void *words) { return 0; }
int MPI_Barrier(int comm) { return 42; }
int solve(void) { return MPI_Init(0, 0) + MPI_Barrier(0); }"""
    program = f"""import ctypes
from mpi4py import MPI
assert ctypes.CDLL('{build(stubs, *SHARED, compiler="gcc")}').solve() == 42"""
    job = mpi_job(2, *LAUNCHER, "-c", program)
    assert job.returncode == 0, job.stderr


def test_a_signal_handlers_exception_waits_for_the_end_of_a_call_from_c(build):
    program = f"""import ctypes, signal, time
from mpi4py import MPI
world, sum_in_c = MPI.COMM_WORLD, ctypes.CDLL('{build("situations.c", *SHARED)}').sum_in_c
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
try:
    time.sleep(0.5) if world.rank else signal.setitimer(signal.ITIMER_REAL, 0.1)
    sum_in_c(world.py2f(), 1)
    time.sleep(0)
except ZeroDivisionError:
    print("raised after", world.stats().calls, "call")
assert sum_in_c(world.py2f(), 1) == 2"""
    job = mpi_job(2, *LAUNCHER, "-c", program)
    assert job.returncode == 0 and "raised after 1 call" in job.stdout, job.stderr


def test_a_limit_on_file_size_only_shrinks_the_shared_memory(build):
    """A tool sets it, since the start of some MPIs needs larger files too."""
    source = """#include <mpi.h>
#include <sys/resource.h>
int MPI_Init(int *count, char ***words) {
    return PMPI_Init(count, words) ?: setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000000, 3000000});
}"""
    limit = "env", f"LD_PRELOAD={build(source, *SHARED)}", "HCCL_DEBUG_CONFIG=RESOURCE"
    command = *limit, sys.executable, *RUN, "--summary", build("one_sum.c")
    job = run_job(["mpiexec", "-n", 2, *command], {}, 60)
    assert counts_in(job) == (2, 0) and "rings shrunk to 256 KiB" in job.stderr
