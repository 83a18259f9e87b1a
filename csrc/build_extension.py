"""The cffi recipe for hccl_mpi.native._extension. It links no MPI and includes no MPI header."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

from cffi import FFI

SOURCES = Path("csrc")
# Python sees these headers, in this order, up to any part for C only.
EXPORTED_HEADERS = [
    "kernels/exact_sum.h",
    "kernels/elements.h",
    "kernels/reduce.h",
    "mpi/library.h",
    "mpi/layout.h",
    "mpi/datatype.h",
    "mpi/calls.h",
    "mpi/last_pmi_requests.h",
    "device/device.h",
    "plan/signature.h",
    "plan/arguments.h",
    "plan/plan.h",
    "plan/mesh_plan.h",
    "state/status.h",
    "state/fabric.h",
    "state/comm.h",
    "transport/over_mpi/p2p.h",
    "transport/shm/shm.h",
    "observe/events.h",
    "observe/own_calls.h",
    "observe/observed_comms.h",
    "observe/threads.h",
    "observe/board.h",
    "observe/survey.h",
    "observe/signal_report.h",
    "observe/profile.h",
    "observe/last_report.h",
    "observe/leftovers.h",
    "engine/lifecycle.h",
    "engine/engine.h",
    "engine/aicpu.h",
    "engine/batch.h",
    "engine/direct_call.h",
    "engine/control.h",
    "engine/finalize.h",
    "engine/departure.h",
    "call/mpi_constants.h",
    "call/communicator.h",
    "call/python_callbacks.h",
    "call/plan_table.h",
    "monitor/monitor.h",
    "frontend/pmpi/entry.h",
    "frontend/mirrors/entry.h",
    "frontend/python/entry.h",
    "frontend/python/object_header.h",
]
FOR_C_ONLY = "/* ---- From here on for C only"


def declarations(header: str) -> str:
    text = (SOURCES / header).read_text().partition(FOR_C_ONLY)[0]
    return re.sub(r"^#(?!define \w+ \d+$).*$", "", text, flags=re.M)


def if_accepted(flag: str) -> list[str]:
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    trial = f"{compiler} {flag} -E -xc {os.devnull}"
    return [] if subprocess.run(trial, shell=True, capture_output=True).returncode else [flag]


builder = FFI()
builder.cdef("".join(map(declarations, EXPORTED_HEADERS)))
builder.set_source(
    "hccl_mpi.native._extension",
    "".join(f'#include "{header}"\n' for header in EXPORTED_HEADERS),
    sources=sorted(str(each) for each in SOURCES.glob("**/*.c") if each.parent.name != "interpose"),
    depends=sorted(map(str, SOURCES.glob("**/*.h"))),
    include_dirs=[str(SOURCES)],
    define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", None)],
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-ffp-contract=off",
        "-fvisibility=hidden",
        "-fno-plt",  # A small call makes dozens of calls into Python's library.
        "-ftls-model=local-dynamic",  # One look-up for all of a function's thread-locals.
        "-pthread",
        # On x86, GCC would copy and clear small structs with `rep`, which is slow to start: a
        # quarter of a small call.
        *if_accepted("-mstringop-strategy=libcall"),
    ],
    extra_link_args=["-pthread", "-ldl", "-lm"],
)
