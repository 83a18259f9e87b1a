"""Every rank pays for every import, so a plain job must not load what it does not use."""

import pytest
from launch import EXAMPLES, mpi_job

pytestmark = pytest.mark.side_by_side

PLAIN_JOB = """\
import sys
import numpy as np
from mpi4py import MPI
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, np.ones(1024))
if MPI.COMM_WORLD.rank == 0:
    print(*sys.modules)
"""

UNUSED = {
    "difflib",
    "fractions",
    "hashlib",
    "hccl_mpi.algorithms",
    "hccl_mpi.executors",
    "hccl_mpi.selection",
    "hccl_mpi.schedule.verifier",
    "hccl_mpi.api.streams",
    "hccl_mpi.topology.drawing",
    "hccl_mpi.topology.links",
    "hccl_mpi.topology.rank_graph",
    "hccl_mpi.topology.matcher",
    "hccl_mpi.observe.tracing",
    "hccl_mpi.api.one_sided",
    "json",
    "logging",
    "pkgutil",
    "socket",
}

UNUSED_BY_A_PLAN_FOR_ONE_HOST = {
    "hccl_mpi.algorithms.ahc",
    "hccl_mpi.algorithms.pipeline",
    "hccl_mpi.algorithms.tiered",
    "hccl_mpi.executors.ahc",
    "hccl_mpi.executors.hierarchical",
    "hccl_mpi.executors.tiers",
    "hccl_mpi.executors.custom",
    "hccl_mpi.selection.simulator",
    "hccl_mpi.selection.tuning",
}

# C does not plan a sum of this size, and by then Python can import nothing.
FIRST_PLAN_AT_EXIT = """\
import os
import numpy as np
from mpi4py import MPI
import hccl_mpi

class Late:
    def __init__(self):
        self.comm, self.data = hccl_mpi.COMM_WORLD, np.ones(1 << 17)

    def __del__(self, in_place=MPI.IN_PLACE, write=os.write):
        self.comm.Allreduce(in_place, self.data)
        write(1, b"%d %d\\n" % (self.data[-1], self.comm.stats().calls))

late = Late()
"""

FIRST_PLAN_DEEP_IN_THE_STACK = """\
import sys
import numpy as np
from mpi4py import MPI

data = np.ones(1 << 17)
sys.setrecursionlimit(30)
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, data)
sys.setrecursionlimit(1000)
print(data[-1], "hccl_mpi.selection" in sys.modules)
"""

AFTER_A_LOST_IMPORT = """\
import os, runpy, sys, tempfile
from contextlib import suppress
from unittest import mock
import numpy as np
from mpi4py import MPI
from hccl_mpi import Comm

def add_up(count=1 << 17, **options):
    Comm(MPI.COMM_WORLD, **options).Allreduce(MPI.IN_PLACE, data := np.ones(count))
    return data[-1]

def interrupt(frame, event, _):
    if frame.f_code.co_name == "_register":
        raise KeyboardInterrupt

sys.path += [None, ""]
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
with mock.patch.dict(sys.modules):
    add_up()
sys.setprofile(interrupt)
with suppress(KeyboardInterrupt):
    add_up(1 << 18)
    sys.exit("the import was not interrupted")
runpy.run_path(sys.argv[1])
print(add_up(algo="swing"), Comm(MPI.COMM_WORLD, algo="swing").explain("Allreduce", 8))
"""

WARNING_WITHOUT_FILES = """\
import resource
from hccl_mpi.observe.logs import logger
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
logger.warning("rank %d: no room", 7)
"""


def modules_of(*argv):
    job = mpi_job(2, *argv)
    assert job.returncode == 0, job.stderr
    return set(job.stdout.split())


def test_a_plain_job_does_not_import_what_it_does_not_use(tmp_path):
    script = tmp_path / "app.py"
    script.write_text(PLAIN_JOB)
    added = modules_of("-m", "hccl_mpi", script) - modules_of(script)
    assert "hccl_mpi.rules" in added
    assert not added & UNUSED


def test_a_large_sum_on_one_host_loads_only_what_its_plan_needs():
    modules = modules_of("-m", "hccl_mpi", "-c", PLAIN_JOB.replace("1024", "1 << 17"))
    assert "hccl_mpi.algorithms.mesh" in modules and not modules & UNUSED_BY_A_PLAN_FOR_ONE_HOST


@pytest.mark.parametrize("launcher", [(), ("-m", "hccl_mpi")], ids=["imported", "launched"])
def test_a_destructor_at_exit_may_need_the_first_plan(launcher):
    job = mpi_job(3, *launcher, "-c", FIRST_PLAN_AT_EXIT)
    assert (job.returncode, job.stdout, job.stderr) == (0, "3 1\n" * 3, "")


def test_the_first_plan_needs_no_room_on_the_stack():
    job = mpi_job(3, "-m", "hccl_mpi", "-c", FIRST_PLAN_DEEP_IN_THE_STACK)
    assert (job.returncode, job.stdout.count("3.0"), job.stderr) == (0, 3, "")
    assert "True" not in job.stdout


def test_the_selector_loads_again_after_its_import_was_undone_or_interrupted():
    job = mpi_job(2, "-c", AFTER_A_LOST_IMPORT, EXAMPLES / "swing_allreduce.py")
    assert job.returncode == 0 and job.stdout.count("2.0 Allreduce") == 2, job.stderr
    assert job.stdout.count("executor    swing") == 2


def test_a_warning_appears_even_if_logging_cannot_be_imported():
    job = mpi_job(1, "-c", WARNING_WITHOUT_FILES)
    assert (job.returncode, job.stderr) == (0, "rank 7: no room\n")


LATE_INIT = """\
import gc, sys, weakref
import mpi4py
mpi4py.rc.initialize = False
searches = []
sys.addaudithook(lambda event, _: event == "gc.get_referrers" and searches.append(event))
gc.collect()
table = [None] * 33
from mpi4py import MPI
table[1] = {"own"}
own = weakref.ref(table[1])
del table
gc.collect()
MPI.Init()
assert own() is None
if found := MPI.COMM_WORLD.gather((searches, gc.isenabled())):
    print(*found)
MPI.Finalize()
"""


def test_set_up_neither_searches_nor_keeps_the_programs_objects():
    job = mpi_job(2, "-m", "hccl_mpi", "-c", LATE_INIT)
    assert job.stdout == "([], True) ([], True)\n", job.stderr
