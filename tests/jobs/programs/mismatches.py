"""On four ranks: each scenario makes ranks disagree, and returns what the message must say."""

import statistics
import time
from contextlib import suppress
from unittest.mock import patch

import numpy as np
from mpi4py import MPI
from staging import LARGE, RANK, SIZE, check_sum, meet, new_comm, play, raises, recover, scenario

from hccl_mpi import MismatchError

ODD = RANK == 3
durations = []


def expect(*fragments):
    def register(function):
        function.fragments = fragments
        return scenario(function)

    return register


def allreduce(comm, count=8, dtype=float, op=MPI.SUM):
    comm.Allreduce(np.ones(count, dtype), np.empty(count, dtype), op)


def reaches_no_end(comm, *arguments):
    allreduce(comm, *arguments)
    raise AssertionError("an Allreduce that ranks disagree about has returned")


@expect("call 3 (Allreduce): count: 1000 on ranks 0-2, 998 on rank 3")
def count_on_a_cached_plan(comm):
    comm.resume()  # Calls are numbered from 1 again.
    check_sum(comm)
    allreduce(comm, 1000)
    reaches_no_end(comm, 998 if ODD else 1000)


@expect(f"count: 1 on ranks 0-2, {LARGE} on rank 3")
def counts_with_different_algorithms(comm):
    reaches_no_end(comm, LARGE if ODD else 1)


@expect(f"count: {LARGE} on ranks 0-2, 0 on rank 3")
def no_data_on_one_rank(comm):
    allreduce(comm, 0) if ODD else reaches_no_end(comm, LARGE)


@expect("(Allreduce)", "rank 3 had run too far ahead to tell")
def no_data_in_more_calls_than_the_journal_holds(comm):
    for _ in range(3000 * ODD):
        allreduce(comm, 0)
    meet()
    if not ODD:
        reaches_no_end(comm)


@expect("dtype: int32 on ranks 0, 2, float32 on ranks 1, 3")
def dtype(comm):
    reaches_no_end(comm, 1, np.float32 if RANK % 2 else np.int32)


@expect("op: SUM on ranks 0-2, MAX on rank 3")
def op_with_a_latecomer(comm):
    time.sleep(0.5 if RANK == 1 else 0)
    reaches_no_end(comm, 8, float, MPI.MAX if ODD else MPI.SUM)


@expect("op: SUM on ranks 0-2, user-defined on rank 3")
def user_op_on_one_rank(comm):
    reaches_no_end(comm, 8, float, MPI.Op.Create(lambda *_: None, True) if ODD else MPI.SUM)


@expect("collective: Allreduce on ranks 0-2, Barrier on rank 3")
def skipped_call(comm):
    if not ODD:
        reaches_no_end(comm)


@expect("call 2 (Bcast): count: 4 on ranks 0-2, 5 on rank 3")
def others_run_ahead(comm, steps=120):
    for step in range(steps):
        values = np.full(5 if ODD and not step else 4, step if RANK == 0 else -1)
        comm.Bcast(values)
        assert not ODD and (values == step).all()


@expect("call 2 (Bcast): count: 4 on rank", "5 on rank 3")
def others_run_as_far_ahead_as_they_can(comm):
    others_run_ahead(comm, 10**6)


def all_are_root(name, count):
    def call(comm):
        one, all_ranks = np.ones(count), np.ones(count * SIZE)
        buffers = {"Bcast": [one], "Reduce": [one, one.copy()], "Scatter": [all_ranks, one]}
        getattr(comm, name)(*buffers.get(name, [one, all_ranks]), root=RANK)

    call.__name__ = f"all_are_root_of_{name}_{count}"
    expect(f"({name}): root: 0 on rank 0, 1 on rank 1, 2 on rank 2, 3 on rank 3")(call)


for count in 1, LARGE:
    for name in "Bcast", "Reduce", "Scatter", "Gather":
        all_are_root(name, count)


@expect("count: 2 on rank 0, 3 on rank 3, in the block from rank 3 to rank 0")
def gatherv_of_too_much_from_a_rank_that_runs_ahead(comm):
    for _ in range(500):
        comm.Gatherv(np.ones(3 if ODD else 2), [np.empty(8), [2] * SIZE])
        assert RANK != 0


@expect(f"count: {LARGE + 1} on rank 0, {LARGE} on rank 3, in the block from rank 0 to rank 3")
def scatterv_of_too_much_in_the_last_slice(comm):
    sent = [np.ones((LARGE + 1) * SIZE), [LARGE + 1] * SIZE]
    comm.Scatterv(sent, np.empty(LARGE + (not ODD)))
    assert not ODD


@expect(f"count: {LARGE} on rank 0, 0 on rank 3, in the block from rank 0 to rank 3")
def scatterv_to_no_room(comm):
    comm.Scatterv([np.ones(LARGE * SIZE), [LARGE] * SIZE], np.empty(0 if ODD else LARGE))
    assert not ODD


@expect("count: 2 on rank 1, 3 on rank 3, in the block from rank 1 to rank 3")
def alltoallv_of_one_pair(comm):
    received = np.zeros(9)
    comm.Alltoallv([np.ones(8), [2] * SIZE], [received, [2, 3 if ODD else 2, 2, 2]])
    assert not ODD and received[:8].all()


@expect("dtype: float64 on rank 0, int64 on rank 3, in the block from rank 3 to rank 0")
def gatherv_of_another_type(comm):
    comm.Gatherv(np.ones(2, np.int64 if ODD else float), [np.empty(8), [2] * SIZE])
    assert RANK != 0


@expect("counts: [1, 2, 0, 1] on ranks 0-2, [1, 0, 2, 1] on rank 3")
def allgatherv_with_one_total(comm):
    counts = [1, 0, 2, 1] if ODD else [1, 2, 0, 1]
    comm.Allgatherv(np.ones(counts[RANK]), [np.empty(4), counts])


@expect("counts[2]: 3 on ranks 0-2, 4 on rank 3")
def reduce_scatter_with_long_lists(comm):
    counts = [1, 2, 4 if ODD else 3, 1]
    with patch("hccl_mpi.runtime.faults.mismatches.LONGEST_LIST", 3):
        comm.Reduce_scatter(np.ones(sum(counts)), np.empty(counts[RANK]), counts)


def run(mistake, blocking):
    comm = comms[blocking]
    if not hasattr(mistake, "fragments"):
        return mistake(comm)
    with raises(MismatchError, *mistake.fragments) as caught:
        mistake(comm)
        comm.Barrier()  # For the ranks that had all they needed.
    durations.append(caught.seconds)
    recover(comm)


@scenario
def the_first_call_of_a_new_communicator_is_checked(_):
    parent = comms[True]
    comm = parent.Split(0, -RANK)
    with raises(MismatchError, "call 1 (Allreduce): dtype: int64 on rank 0, float64 on ranks 1-3"):
        reaches_no_end(comm, 8, np.int64 if ODD else float)
    recover(comm)


@scenario
def persistent_requests_fail_and_resume_with_their_communicator(_):
    comm, total = comms[True], np.zeros(LARGE)
    good = comm.Allreduce_init(np.ones(LARGE), total)
    bad = comm.Allreduce_init(MPI.IN_PLACE, np.ones(LARGE + ODD))
    with raises(MismatchError, f"{LARGE + 1} on rank 3", "one persistent request"):
        if not ODD:
            good.Start()
        bad.Start()
        bad.Wait()
    with suppress(MismatchError):
        good.Wait()
    recover(comm)
    good.Start()
    good.Wait()
    assert (total == SIZE).all()


@scenario
def neighbours_disagree(_):
    parent = comms[True]
    ring = parent.Create_cart([SIZE], [True])
    with raises(MismatchError, "bytes: 16 on rank 2, 24 on rank 3, in a block from rank 2 to"):
        ring.Neighbor_alltoallv([np.ones(4), [2, 2]], [np.empty(5), [3 if ODD else 2, 2]])
        ring.Barrier()
    recover(ring)


@scenario
def only_one_end_lists_an_edge(_):
    left, right = [(RANK - 1) % SIZE], [(RANK + 1) % SIZE]
    for sources, destinations, count, listed in (
        (left, right * (RANK != 2), 1, "0 times by rank 2 and 1 time by rank 3"),
        (left * (not ODD), right, LARGE, "1 time by rank 2 and 0 times by rank 3"),
        (left, right * (1 + (RANK == 2)), 1, "2 times by rank 2 and 1 time by rank 3"),
    ):
        graph = comms[True].Create_dist_graph_adjacent(sources, destinations)
        with raises(MismatchError, f"the edge from rank 2 to rank 3 is listed {listed}"):
            for _ in range(5000):
                graph.Neighbor_allgather(np.ones(count), np.empty(count * len(sources)))
        recover(graph)


@scenario
def legal_differences_pass(comm):
    quad = MPI.DOUBLE.Create_contiguous(4).Commit()
    values = np.arange(8.0) * (RANK == 0)
    comm.Bcast([values, 2, quad] if ODD else values)
    assert (values == np.arange(8)).all()
    total = np.full(3, RANK)
    comm.Allreduce(MPI.IN_PLACE if ODD else total.copy(), total)
    assert (total == 6).all()
    allreduce(comm, 0, int if ODD else float)
    comm.suspend()
    recover(comm)


comms = {blocking: new_comm(blocking) for blocking in (True, False)}
play(run)
assert not durations or statistics.median(durations) < 2, durations
