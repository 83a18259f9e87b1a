"""The search for deadlocks and its report, on boards that the tests write."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hccl_mpi.observe.deadlocks import find_deadlock, has_stayed, is_stuck
from hccl_mpi.observe.hang_reports import report_deadlock
from hccl_mpi.observe.sites import Frame, Symbols, call_name, find_site
from hccl_mpi.observe.whereabouts import ANY, OUTSIDE_JOB, Awaits, ThreadState, Whereabouts

PARKED, SERVICE, ACTIVE = ThreadState


def comm(size, name="world"):
    return {
        "id": 1,
        "is_exact": 1,
        "is_inter": 0,
        "size": size,
        "name": name,
        "ranks": [[0, size, 1]],
    }


def message(kind, peer, size, tag=0, nbytes=8, name="world"):
    fields = {"kind": kind, "nbytes": nbytes, "name": "", "comm": comm(size, name)}
    return fields | {"peer": peer, "peer_in_job": peer, "tag": tag}


def collective(size, name, number):
    return {"kind": Awaits.ALL, "nbytes": 0, "name": name, "comm": comm(size), "number": number}


def board(rank, size, operations, name="Waitall", **changes):
    """With no operations it computes."""
    call = {"ident": 1, "is_in_call": bool(operations), "name": name, "caller": None}
    call |= {
        "operations": operations,
        "count": len(operations),
        "needs_only_one": name == "Waitany",
    }
    call["nbytes"] = sum(each["nbytes"] for each in operations)
    notes = {"stacks": [[1, [["/work/app.py", 12, "step"]]]], "python_threads": [100]}
    fields = {
        "rank": rank,
        "size": size,
        "job": 0,
        "mark": 0,
        "call_count": 0,
        "quiet_ms": 5000,
        "threads": [call],
    }
    fields |= {
        "fails_on_deadlock": 0,
        "has_reported": 0,
        "notes_are_current": 1,
        "dump": None,
        "queues": [],
    }
    fields |= {"other_threads": [], "has_more_threads": 0, "tcp_bytes": 0, "control_bytes": 0}
    notes |= {"compiled_code_uses_mpi": False} | changes
    return Whereabouts(json.dumps(fields | {"notes": notes} | changes).encode(), is_fresh=True)


def dead_in(*boards):
    job = dict(enumerate(boards))
    return find_deadlock(job, {rank for rank in job if is_stuck(job[rank], 3)})


@st.composite
def waiting_ranks(draw):
    size = draw(st.integers(1, 7))
    sources = st.lists(st.integers(ANY, size - 1), max_size=3)
    return [(draw(sources), draw(st.sampled_from([any, all]))) for _ in range(size)]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(waiting_ranks())
def test_it_finds_those_that_stay_when_every_free_rank_sends_to_all(ranks):
    size, free = len(ranks), set()
    for _ in ranks:
        for rank, (sources, needs) in enumerate(ranks):
            if not sources or needs(free if each == ANY else each in free for each in sources):
                free.add(rank)
    boards = [
        board(rank, size, [message(Awaits.SENDER, each, size) for each in sources], name)
        for rank, (sources, needs) in enumerate(ranks)
        for name in ["Waitany" if needs is any else "Waitall"]
    ]
    dead = dead_in(*boards)
    assert dead == set(range(size)) - free
    if dead:
        assert set(report_deadlock(dict(enumerate(boards)), dead, Symbols()).culprits) <= dead


def receiving(rank, **changes):
    return board(rank, 2, [message(Awaits.SENDER, 1 - rank, 2)], **changes)


@pytest.mark.parametrize(
    ("changes", "is_dead"),
    [
        ({}, True),
        ({"quiet_ms": 2000}, False),
        ({"other_threads": [[100, PARKED]]}, True),
        ({"other_threads": [[100, PARKED]], "thread_for_signals": 100}, False),
        ({"other_threads": [[100, SERVICE]]}, False),
        ({"other_threads": [[100, SERVICE]], "harmless_threads": [100]}, True),
        ({"other_threads": [[200, SERVICE]]}, True),  # It is not Python's, and cannot call MPI.
        ({"other_threads": [[200, ACTIVE]]}, False),  # It may call back into Python.
        ({"other_threads": [[200, SERVICE]], "compiled_code_uses_mpi": True}, False),
        ({"other_threads": [[200, SERVICE], [100, PARKED]]}, False),  # It may wake Python's.
        ({"other_threads": [[200, SERVICE]], "notes": None}, False),
        ({"open_transfers": [message(Awaits.RECEIVER, 0, 2, nbytes=10**9)]}, False),
        ({"open_transfers": [message(Awaits.RECEIVER, 0, 2, nbytes=10**7)]}, True),
        ({"open_transfers": [message(Awaits.RECEIVER, 0, 2, tag=1, nbytes=10**9)]}, True),
        ({"has_more_threads": True}, False),
    ],
)
def test_whatever_could_still_act_frees_a_rank(changes, is_dead):
    assert dead_in(receiving(0), receiving(1, **changes)) == ({0, 1} if is_dead else set())


@pytest.mark.parametrize(
    "operation",
    [
        message(Awaits.RECEIVER, 0, 2),
        message(Awaits.SENDER, OUTSIDE_JOB, 2),
        message(Awaits.SENDER, 0, 2, nbytes=10**10),
        {"kind": Awaits.UNKNOWN, "nbytes": 0, "name": "", "comm": None},
    ],
)
def test_what_may_be_under_way_is_no_deadlock(operation):
    assert not dead_in(receiving(0), board(1, 2, [operation]))


@pytest.mark.parametrize(("calls", "is_dead"), [([[1, 4]], True), ([[1, 5]], False), ([], False)])
def test_a_rank_that_has_left_mpis_collective_is_not_awaited_in_it(calls, is_dead):
    writer = board(0, 2, [collective(2, "File_write_all", 5)])
    assert bool(dead_in(writer, receiving(1, collective_calls=calls))) == is_dead


@pytest.mark.parametrize(
    ("changes", "stayed"),
    [
        ({}, True),
        ({"mark": 1}, False),
        ({"tcp_bytes": 10**5}, False),
        ({"tcp_bytes": 10**6, "control_bytes": 10**6}, True),
    ],
)
def test_two_looks_must_agree(changes, stayed):
    assert has_stayed(receiving(0, **changes), receiving(0)) == stayed


def test_a_ring_of_thousands_takes_one_line():
    size = 4096
    ring = [[message(Awaits.SENDER, (rank - 1) % size, size, 7)] for rank in range(size)]
    job = {rank: board(rank, size, ring[rank], "Recv") for rank in range(size)}
    lines = report_deadlock(job, dead_in(*job.values()), Symbols()).text.splitlines()
    assert lines[1] == "  ranks 0-4095  Recv(source=rank-1, tag=7) on world  app.py:12 in step"
    assert len(lines) == 4 and max(map(len, lines)) < 200


def test_a_name_cannot_steer_the_terminal():
    job = {0: board(0, 1, [message(Awaits.SENDER, 0, 1, name="a\x1b[2J\nb")], "Recv")}
    assert r"on a\x1b[2J\nb  app.py" in report_deadlock(job, {0}, Symbols()).text


def test_a_call_in_a_library_is_named_with_the_programs_own_line():
    paths = (
        "/e/site-packages/torch/c10d.py",
        "/e/site-packages/solver/halo.py",
        "/home/torch/app.py",
    )
    stack = [Frame(path, number, "f") for number, path in enumerate(paths, 1)]
    assert str(find_site([], stack)) == "solver/halo.py:2 in f, called from app.py:3 in f"
    compiled = [Frame("/lib/libhalo.so+0x10", 0, "wait"), Frame("/src/halo.c", 9, "update")]
    assert str(find_site(compiled, stack)) == "halo.c:9 in update, called from app.py:3 in f"
    assert str(find_site(compiled[:1], [])) == "libhalo.so+0x10 in wait"


def test_calls_have_the_names_that_the_program_wrote():
    functions = "Comm_split_type", "Dist_graph_create_adjacent", "Win_fence", "Send_c"
    names = ["Split_type", "Create_dist_graph_adjacent", "Win.Fence", "Send"]
    assert [call_name(each, is_python=True) for each in functions] == names
    assert call_name("Win_fence", is_python=False) == "Win_fence"
