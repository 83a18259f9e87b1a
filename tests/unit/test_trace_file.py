import json
import resource
import subprocess
import sys

import pytest

from hccl_mpi.observe import trace_file
from hccl_mpi.observe.trace_file import TraceFile


def test_an_addition_that_does_not_fit_leaves_the_file_valid(tmp_path):
    file = TraceFile(tmp_path / "trace.json")
    file.add([{"name": "kept"}])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            file.add([{"name": "lost"}] * 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        file.close()
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"] == [{"name": "kept"}]


def test_a_writer_that_has_stopped_holds_no_one_up_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_file, "LOCK_SECONDS", 0.1)
    file = TraceFile(tmp_path / "trace.json")
    program = "import fcntl; fcntl.lockf(f := open('trace.json', 'r+'), 2, 1); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(OSError, match="keeps it locked"):
            file.add([{"name": "late"}])
        holder.communicate(b"\n")
    file.close()
