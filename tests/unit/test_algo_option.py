import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hccl_mpi.executors import Call
from hccl_mpi.executors.hccl_names import COUNTERPARTS
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection import parse_algo, select
from hccl_mpi.topology import Topology

ONE = Topology.single_host(4)
HOSTS = Topology.from_hosts("aaabbc")
PODS = Topology.from_hosts("aabbccdd", "xxxxyyyy")
HCCL_WORDS = "NA null ring pipeline fullmesh H-D_R pairwise NHR NHR_V1 AHC AHC_BROKE NB".split()  # noqa: SIM905


def forced(text, collective=C.ALLREDUCE, topology=ONE, **facts):
    return select(Call(collective, topology, 1 << 20, **facts), parse_algo(text))


@pytest.mark.parametrize(
    ("canonical", "spellings"),
    [
        ("auto", ["", " \n", "AUTO", "level0:NA;level1:null", "allreduce=auto"]),
        (
            "level1:nhr;level2:ring",
            ["level0:NA;level1:NHR;level2:ring", "Level2: RING; level1:nhr"],
        ),
        ("level1:halving_doubling", ["level1:H-D_R", "level1:rhd"]),
        ("allreduce=nb/bcast=level0:mesh", ["Broadcast=level0:fullmesh / all_reduce=NB"]),
        ("reducemesh1d", ["Mesh1D", "ReduceMesh1DExecutor"]),
    ],
)
def test_spellings_agree(canonical, spellings):
    for text in spellings:
        assert str(parse_algo(text)) == canonical
        assert {parse_algo(text)} == {parse_algo(canonical)}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("rign", r"'rign' is no algorithm \(did you mean ring\?\)"),
        ("bcast=pairwise", "'pairwise' is no algorithm for bcast"),
        ("allreduce=", "'' is no algorithm for allreduce"),
        ("bcast=level1:star", "'star' is no algorithm for bcast at level1"),
        ("others=ring", "'others' is no operator"),
        ("/ring", "no entry on one side"),
        ("level1:ring;", "found '', expected level0 to level3"),
        ("level4:ring", "found 'level4:ring'"),
        ("level1:ring;level1:NB", "level1 is given twice"),
        ("level0:NA/level1:NB", "the global form is given twice"),
        ("bcast=ring/broadcast=tree", "bcast is given twice"),
        ("level1:NB/scatter=level1:ring", "cannot be mixed"),
        ("reduce=level0:null", "write level0:NA"),
        ("ring" + " " * 1600, "at most 1600"),
        (7, "expected a string"),
    ],
)
def test_bad_settings_name_the_cause(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_algo(text)


@pytest.mark.parametrize(
    ("text", "collective", "topology", "executor", "levels"),
    [
        ("ring", C.ALLREDUCE, HOSTS, "ring", "ring"),
        ("mesh", C.ALLREDUCE, ONE, "mesh_two_shot", "mesh_two_shot"),
        ("H-D_R", C.BCAST, ONE, "tree", "tree"),
        ("level0:NB;level1:ring", C.ALLREDUCE, ONE, "nb", "nb"),
        ("level0:NB;level1:ring", C.ALLREDUCE, HOSTS, "hierarchical", "nb ring"),
        ("level0:ring;level1:NB;level2:NHR", C.SCATTER, PODS, "hierarchical", "ring nb nhr"),
        ("level1:AHC;level2:ring", C.ALLGATHER, PODS, "ahc", "mesh nhr"),
        ("level0:NHR;level1:AHC_BROKE", C.REDUCE_SCATTER, HOSTS, "ahc_broke", "nhr ring"),
        ("level1:pipeline", C.ALLREDUCE, HOSTS, "pipeline", "mesh ring"),
        ("alltoall=level0:fullmesh;level1:pairwise", C.ALLTOALLV, HOSTS, "pairwise", "pairwise"),
        ("allgather=ring/allgatherv=nb", C.ALLGATHERV, ONE, "nb", "nb"),
        ("allgather=ring/allgatherv=nb", C.ALLGATHER, ONE, "ring", "ring"),
        ("ScatterRingExecutor", C.SCATTER, HOSTS, "hierarchical", "ring mesh"),
    ],
)
def test_what_a_setting_chooses(text, collective, topology, executor, levels):
    decision = forced(text, collective, topology)
    assert (decision.executor.name, decision.levels) == (executor, tuple(levels.split()))
    assert decision.reason.startswith("forced by algo")


def test_a_setting_that_does_not_apply_says_so():
    assert "algo pairwise does not apply to Allreduce" in forced("pairwise").reason
    assert "algo level1:ring does not apply" in forced("level1:ring").reason
    assert "of which level0:nb applies" in forced("level0:nb;level1:ring").reason


@pytest.mark.parametrize("word", HCCL_WORDS)
def test_each_of_hccls_words_runs_every_collective(word):
    for collective in C:
        for text in (f"level0:NA;level1:{word}", f"level1:{word};level2:NHR"):
            assert forced(text, collective, PODS).schedule(3).exchanges


@pytest.mark.parametrize("word", HCCL_WORDS)
@pytest.mark.parametrize("strict", [False, True])
def test_whatever_hccl_accepts_starts(word, strict):
    for operator, collective in ("alltoall", C.ALLTOALL), ("broadcast", C.BCAST), ("", C.ALLREDUCE):
        for levels in f"level0:NA;level1:{word}", f"level0:ring;level1:{word}":
            text = f"{operator}={levels}".lstrip("=")
            assert forced(text, collective, HOSTS, strict=strict).schedule(3).exchanges


def test_the_reason_says_where_something_else_runs():
    assert (
        "does not apply" in forced("alltoall=level0:NA;level1:pipeline", C.ALLTOALL, HOSTS).reason
    )
    decision = forced("level0:NA;level1:NHR", topology=HOSTS, strict=True)
    assert (
        decision.executor.keeps_order(decision.call)
        and "algo level1:nhr cannot run" in decision.reason
    )


@pytest.mark.parametrize("each", COUNTERPARTS, ids=lambda each: each.hccl_name)
def test_hccls_executors_have_counterparts(each):
    topology = Topology.single_host(1) if each.executor == "single" else ONE
    decision = forced(each.hccl_name, each.collective, topology)
    assert decision.executor.name == each.executor
    assert decision.link == (each.link or decision.link)


@pytest.mark.parametrize(
    ("text", "facts", "complaint", "code"),
    [
        ("ring", {"strict": True}, "these do: mesh_one_shot", Result.NOT_SUPPORT),
        ("single", {}, "needs one rank", Result.NOT_SUPPORT),
        ("AivReduceMesh1D", {"shared_memory": False}, LinkKind.shared_memory, Result.UNAVAIL),
        ("CcuReduceNHR1DMem2Mem", {"shared_memory": False}, LinkKind.shared_memory, Result.UNAVAIL),
        ("mesh_one_shot", {"buffer_size": 256}, "needs 512 bytes", Result.MEMORY),
    ],
)
def test_a_forced_choice_that_cannot_run_is_an_error(text, facts, complaint, code):
    with pytest.raises(InputError, match=complaint) as caught:
        forced(text, C.REDUCE, **facts)
    assert caught.value.code is code


LEVEL = st.tuples(st.integers(0, 4), st.sampled_from([*HCCL_WORDS, "tree", "star", "single"]))
BODY = st.lists(LEVEL.map(lambda pin: "level{}:{}".format(*pin)), max_size=3).map(";".join)
ENTRY = st.tuples(st.sampled_from(["", "allreduce=", "alltoall=", "send=", "="]), BODY).map("".join)
NOISE = st.just("") | st.text(max_size=3)


@settings(max_examples=300)
@given(st.lists(ENTRY, max_size=2).map("/".join), NOISE, st.integers(0, 40), st.sampled_from(C))
def test_any_text_is_understood_or_refused(text, noise, where, collective):
    try:
        parsed = parse_algo(text[:where] + noise + text[where:])
    except InputError as problem:
        assert str(problem).startswith("algo ")
        return
    assert parse_algo(str(parsed)) == parsed
    try:
        assert select(Call(collective, PODS, 1024), parsed).schedule(1).exchanges
    except InputError as problem:
        assert "cannot run" in str(problem)
