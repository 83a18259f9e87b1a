import subprocess
import sys

import pytest

from hccl_mpi.cli import main, verify
from hccl_mpi.executors import Call
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.selection import select
from hccl_mpi.topology import Topology


@pytest.fixture
def tool(capsys, monkeypatch):
    monkeypatch.delenv("HCCL_ALGO", raising=False)

    def run(line, code=0):
        assert main(line.split()) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return run


def test_explain_shows_the_decision_and_its_runners_up(tool, monkeypatch):
    text = tool("explain bcast 3.5MiB --hosts 3,2,1 --root 4")
    assert text.startswith("Bcast of up to 4 MiB, 6 ranks on 3 hosts, root 4\n")
    assert "executor    hierarchical" in text and "runners-up" in text
    monkeypatch.setenv("HCCL_ALGO", "level0:NB")
    assert "executor    nb" in tool("explain Allreduce 1k")


def test_as_in_a_job_ranks_alone_on_their_hosts_have_no_shared_memory(tool):
    assert "link        p2p" in tool("explain Allreduce --hosts 3x1")
    assert "link        shared_memory" in tool("explain Allreduce --hosts 2x1,2")
    assert "not available" in tool("explain Reduce --hosts 3x1 --algo AivReduceMesh1D", code=2)


def test_simulate_is_labelled_and_counts_bytes_by_level(tool):
    text = tool("simulate allreduce 4M --hosts 8x2 --pods 2 --gbits 10")
    assert "A prediction from a model, not a measurement" in text
    assert "between hosts  48 MiB (12.00 vectors)" in text
    assert "between pods   8 MiB (2.00 vectors)" in text
    assert "10 Gbit/s" in text


def test_verify_reports_each_executor(tool):
    lines = tool("verify scan --hosts 2,1").splitlines()
    assert "ok       Scan hierarchical: 1 case" in lines
    assert "skipped  Scan single: it cannot run on this shape" in lines


@pytest.mark.parametrize("nbytes", [8, 32 << 20])
def test_verify_proves_what_short_and_long_calls_run(tool, monkeypatch, nbytes):
    proved = []
    monkeypatch.setattr(verify, "prove", lambda *given: proved.append(given[-1]))
    tool("verify allreduce --hosts 3x4")
    chosen = select(Call(Collective.ALLREDUCE, Topology.from_hosts("aaaabbbbcccc"), nbytes)).recipe
    assert (chosen.levels, chosen.parts) in [(each.levels, each.parts) for each in proved]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("explain allreduc", "collective is 'allreduc', expected one of Allreduce"),
        ("explain reduce --root 8", "root is 8"),
        ("explain reduce --algo ring --strict", "rank order"),
        ("explain reduce --load no_such_file.py", "there is no file"),
        ("simulate reduce --gbits nan", "--gbits is nan"),
        ("simulate reduce --hosts 2000x8", "expected at most 8192"),
        ("verify --executor rign", "expected one of"),
        ("verify --ranks 4 --root 4", "--root is 4"),
        ("verify --ranks 513", "expected at most 512"),
    ],
)
def test_bad_requests(tool, line, complaint):
    assert complaint in tool(line, code=2)


def test_the_tools_do_not_start_mpi():
    script = (
        "import sys; from hccl_mpi.cli import main\n"
        "for name in ('explain', 'simulate', 'verify'):\n"
        "    assert main([name, 'scan', '--ranks=2']) == 0\n"
        "assert 'mpi4py.MPI' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, timeout=60)
