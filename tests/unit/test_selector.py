import pytest
from hypothesis import given
from hypothesis import strategies as st

from hccl_mpi.cli.verify import prove
from hccl_mpi.executors import Call, names
from hccl_mpi.result_codes import InputError
from hccl_mpi.rules import RULES
from hccl_mpi.schedule.collectives import PAIR_COUNTS
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.plan import unpack
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection import Choice, candidates, parse_algo, select
from hccl_mpi.topology import Topology

ALLREDUCE = Call(C.ALLREDUCE, Topology.single_host(6), 1 << 22)


@st.composite
def calls(draw):
    collective = draw(st.sampled_from(C))
    hosts = draw(st.lists(st.integers(0, draw(st.integers(0, 4))), min_size=1, max_size=10))
    pods = [host % 2 for host in hosts] if draw(st.booleans()) else None
    sized = collective not in (*PAIR_COUNTS, C.BARRIER)
    return Call(
        collective,
        Topology.from_hosts(hosts, pods),
        1 << draw(st.integers(0, 34)) if sized else 0,
        draw(st.integers(0, len(hosts) - 1)),
        *draw(st.tuples(*[st.booleans()] * 4)),
        buffer_size=draw(st.sampled_from([4096, 100_000, 16 << 20])),
    )


@given(calls())
def test_any_call_gets_a_proved_plan_that_fits(call):
    decision = select(call)
    prove(call, decision.executor, decision.recipe)
    chunk, rest = divmod(decision.slice_bytes, decision.parts)
    assert rest == 0 and chunk > 0 and chunk % 128 == 0
    assert 1 <= decision.lanes <= 4 and call.offers(decision.link)
    assert decision.lanes * decision.recipe.multiple * decision.slice_bytes <= call.buffer_size
    assert decision.reason in str(decision)


def test_rules_name_registered_executors():
    for rule in RULES:
        assert all(rule.executor in names(collective) for collective in rule.collectives)


def test_forced_beats_the_preset_which_beats_the_rules():
    preset = Choice("ring", LinkKind.p2p, 6 * 1024, 3)
    tuned = select(ALLREDUCE, preset=preset)
    assert (tuned.executor.name, tuned.link, tuned.slice_bytes, tuned.lanes) == preset
    assert select(ALLREDUCE, parse_algo("nb"), preset).executor.name == "nb"


def test_a_preset_that_cannot_run_is_passed_over_with_a_reason():
    decision = select(ALLREDUCE, preset=Choice("ring", LinkKind.single_copy, 1024, 1))
    assert decision.executor == select(ALLREDUCE).executor
    assert "tuning file's choice cannot run: the single_copy link" in decision.reason


def test_candidates_are_distinct_and_run_as_given():
    choices = candidates(ALLREDUCE)
    assert len(set(choices)) == len(choices) > 10
    assert {choice.link for choice in choices} == {LinkKind.p2p, LinkKind.shared_memory}
    for choice in choices:
        decision = select(ALLREDUCE, preset=choice)
        assert (decision.executor.name, decision.link, decision.slice_bytes) == choice[:3]


def test_a_preset_that_cannot_run_says_why():
    def reason(executor):
        return select(ALLREDUCE, preset=Choice(executor, LinkKind.p2p, 1 << 16, 2)).reason

    assert reason("ring") == "the tuning file says so"
    assert "needs one rank" in reason("single")
    assert "has no executor 'pairwise'" in reason("pairwise")


def test_impossible_calls_are_refused():
    with pytest.raises(InputError, match="buffer_size is 100, too small"):
        select(Call(C.ALLREDUCE, ALLREDUCE.topology, 1024, buffer_size=100))
    with pytest.raises(InputError, match="root is 6, expected 0 to 5"):
        select(Call(C.BCAST, ALLREDUCE.topology, 1024, root=6))


@pytest.mark.parametrize("collective", [C.ALLREDUCE, C.BCAST, C.ALLGATHER, C.REDUCE_SCATTER_BLOCK])
def test_a_plan_for_4096_ranks_has_few_rounds_and_fits(collective):
    call = Call(collective, Topology.from_hosts(rank // 8 for rank in range(4096)), 1 << 22)
    decision = select(call)
    program = unpack(decision.plan(8))
    assert len(program.rounds) < 32
    assert program.slots <= decision.recipe.multiple * decision.parts


def test_no_lone_leader_sums_the_blocks_of_a_large_reduce_scatter():
    call = Call(C.REDUCE_SCATTER_BLOCK, Topology.from_hosts(r // 8 for r in range(4096)), 1 << 22)
    assert len(select(call).plan(0)) < 512 << 10


@pytest.mark.parametrize(
    ("collective", "size", "nbytes", "races"),
    [
        (C.ALLTOALLV, 5, 0, True),
        (C.ALLGATHER, 2, 1 << 16, True),
        (C.ALLGATHER, 3, 1 << 16, False),  # One staging serves all readers.
        (C.SCATTER, 2, 1 << 19, False),  # Intel MPI buffers such blocks, so the root must not wait.
        (C.BCAST, 2, 1 << 20, False),
    ],
)
def test_which_calls_may_try_the_kernels_copy(collective, size, nbytes, races):
    call = Call(collective, Topology.single_host(size), nbytes, single_copy=True)
    assert select(call).races_links == races
    assert not select(call._replace(single_copy=False)).races_links


@pytest.mark.parametrize(
    ("collective", "size", "oversubscribed", "kib"),
    [
        (C.SCATTER, 3, False, 256),
        (C.SCATTER, 3, True, 2048),
        (C.SCATTERV, 16, False, 2048),  # Its root runs ahead with blocks of 128 KiB.
        (C.ALLTOALLV, 9, False, 4096),
        (C.ALLTOALLV, 64, False, 256),
        (C.ALLGATHER, 3, False, 0),
        (C.GATHERV, 64, False, 0),
    ],
)
def test_which_calls_have_their_blocks_read_in_one_go(collective, size, oversubscribed, kib):
    topology = Topology.single_host(size)
    call = Call(collective, topology, 0, single_copy=True, oversubscribed=oversubscribed)
    assert select(call).unsliced_past == kib << 10
    assert not select(call._replace(single_copy=False)).unsliced_past
