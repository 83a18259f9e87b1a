from pathlib import Path

import pytest

from hccl_mpi.cli import main
from hccl_mpi.executors import Call, registry
from hccl_mpi.executors.custom import algorithm
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.selection import parse_algo, select
from hccl_mpi.topology import Topology

SWING = Path(__file__).parents[2] / "examples" / "swing_allreduce.py"


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    copy = {collective: dict(table) for collective, table in registry._executors.items()}
    monkeypatch.setattr(registry, "_executors", copy)


def chosen(name, collective=C.ALLREDUCE, size=3, **facts):
    return select(Call(collective, Topology.single_host(size), 4096, **facts), parse_algo(name))


def relay(s):
    kept = s.scratch("kept")
    if s.rank == s.root:
        kept[:] = s.input()
    else:
        [kept[:]] = s.exchange(receive=[((s.rank - 1) % s.size, kept)])
    if (s.rank + 1) % s.size != s.root:
        s.exchange(send=[((s.rank + 1) % s.size, s.scratch("kept"))])
    s.output(kept)


def test_it_runs_only_when_chosen():
    algorithm("bcast", parts=2)(relay)
    decision = chosen("Broadcast=RELAY", C.BCAST, root=1)
    assert (decision.executor.name, decision.parts) == ("relay", 2)
    assert [t.peer for each in decision.schedule(2).exchanges for t in each.sends] == [0]
    assert "relay" in str(decision)
    assert "relay" not in str(chosen("", C.BCAST))


def test_each_size_and_root_is_verified_once():
    written = []

    @algorithm("Bcast")
    def from_rank_0(s):
        written.append(s.rank)
        s.root = 0
        relay(s)

    chosen("from_rank_0", C.BCAST)
    chosen("from_rank_0", C.BCAST)
    assert written == [0, 1, 2]
    with pytest.raises(InputError, match="rank 0 of Bcast has no input block 0"):
        chosen("from_rank_0", C.BCAST, root=1)


def test_the_verifier_decides_on_strict_mode():
    @algorithm("Reduce")
    def backwards(s):
        if s.rank:
            s.exchange(send=[(0, s.input())])
        else:
            arrived = s.exchange(receive=[(rank, s.input()) for rank in range(1, s.size)])
            s.output(s.reduce(*reversed(arrived), s.input()))

    assert chosen("backwards", C.REDUCE).executor.name == "backwards"
    with pytest.raises(InputError, match="not summed in one pass in rank order"):
        chosen("backwards", C.REDUCE, strict=True)


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (lambda s: s.output(s.input()), {}, "holds chunk 0 of rank 0, expected"),
        (lambda s: s.output(s.scratch("sum")), {}, "scratch 'sum' is read unwritten"),
        (lambda s: s.output([s.input()]), {}, "where a list of chunks was expected"),
        (lambda s: s.exchange(send=[(3, s.input())]), {}, "names peer 3"),
        (lambda s: 1 / s.rank, {}, "ZeroDivisionError"),
        (relay, {"parts": 0}, "parts is 0"),
        (relay, {"when": lambda size: size == 2}, "another number of ranks; the job has 3"),
    ],
)
def test_a_faulty_algorithm_is_refused(function, options, complaint):
    algorithm("Allreduce", name="faulty", **options)(function)
    with pytest.raises(InputError, match=f"algo faulty cannot run: .*{complaint}"):
        chosen("faulty")


@pytest.mark.parametrize("name", ["ring", "mesh", "auto", "Mesh1D", "a=b", ""])
def test_names_that_algo_could_not_tell_apart_are_refused(name):
    with pytest.raises(InputError, match="the name"):
        algorithm("Allreduce", name=name)(relay)


def test_the_verify_command_reports_a_faulty_one(tmp_path, capsys):
    source = tmp_path / "lazy.py"
    source.write_text(
        "from hccl_mpi import algorithm\n"
        "algorithm('Allreduce', name='lazy')(lambda s: s.output(s.input()))\n"
    )
    assert main(["verify", "--load", str(source), "--executor", "lazy"]) == 1
    assert "FAILED   Allreduce lazy in 21 of 22 cases" in capsys.readouterr().out
