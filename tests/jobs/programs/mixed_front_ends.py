"""On three ranks under the launcher: ranks come to one call by different front ends."""

import operator
import os
from unittest.mock import patch

import numpy as np
from front_ends import HAS_PERSISTENT_CALLS
from mpi4py import MPI
from staging import RANK, SIZE, WORLD, check_sum, play, raises, scenario

import hccl_mpi


def add_bytes(left, right, _):
    np.add(np.frombuffer(left), total := np.frombuffer(right), out=total)


ADD = MPI.Op.Create(add_bytes, commute=True)


def views(comm):
    """In each turn, every rank has another."""
    each = comm, MPI.Intracomm(comm), MPI.Comm.f2py(comm.py2f())
    return [each[(RANK + turn) % SIZE] for turn in range(SIZE)]


@scenario
def topologies_that_leave_a_rank_out(comm):
    for view in comm, *views(comm):
        for child in view.Create_cart([2], [True]), view.Create_graph([1, 2], [1, 0]):
            assert bool(child) == (RANK < 2)
            if child:
                check_sum(child, 5)
                assert set(child.neighbor_allgather(RANK)) == {1 - RANK}
                check_sum(copy := child.Dup(), 5)
                copy.Free()
                child.Free()


@scenario
def persistent_calls_with_a_users_op(comm):
    """The long one goes to MPI."""
    for count in (5, 4_000_000) if HAS_PERSISTENT_CALLS else ():
        request = views(comm)[0].Allreduce_init(MPI.IN_PLACE, values := np.ones(count), ADD)
        for turn in 1, 2:
            request.Start()
            request.Wait()
            assert (values == SIZE**turn).all()
        request.Free()


@scenario
def lower_case_calls(comm):
    ranks = list(range(SIZE))
    for root, view in enumerate(views(comm)):
        assert view.bcast({"from": RANK}, root) == {"from": root}
        assert (view.bcast(np.arange(50_000) + RANK, root) == np.arange(50_000) + root).all()
        assert view.allreduce(RANK) == sum(ranks)
        assert view.allreduce([RANK]) == ranks
        assert (view.allreduce(np.full(9, RANK + 0.5)) == 4.5).all()
        assert view.reduce(str(RANK), operator.add, root) == ("012" if root == RANK else None)
        assert view.gather(RANK, root) == (ranks if root == RANK else None)
        assert view.scatter(["a" * each for each in ranks], root) == "a" * RANK
        assert view.allgather(RANK) == ranks
        assert view.alltoall([(RANK, each) for each in ranks]) == [(each, RANK) for each in ranks]
        assert view.scan([RANK]) == ranks[: RANK + 1]
        assert view.exscan([RANK]) == (ranks[:RANK] or None)
        view.barrier()


@scenario
def a_timeout_on_one_rank_and_a_call_that_is_handed_over(comm):
    for check in "off", "on":
        with patch.dict(os.environ, HCCL_DFS_CONFIG=f"inconsistent_check:{check}"):
            timed = hccl_mpi.Comm(comm, timeout=10 if RANK == 1 else None, buffer_size=1 << 16)
        timed.Allreduce(MPI.IN_PLACE, values := np.ones(1 << 20), ADD)
        timed.Iallreduce(MPI.IN_PLACE, values, ADD).Wait()
        assert (values == SIZE**2).all() and sum(timed.stats().handed_to_mpi.values()) == 2
        check_sum(timed, 5)


@scenario
def plain_objects_raise(comm):
    """The job does not end, as it does for a C library that has not asked for errors."""
    with raises(MPI.Exception, "4 on rank 2"):
        views(comm)[0].Allreduce(MPI.IN_PLACE, np.ones(3 + (RANK == 2)))
    with raises(MPI.Exception):
        views(comm)[1].Barrier()
    comm.resume()
    with raises(MPI.Exception) as caught:
        MPI.Intracomm(comm).Bcast(np.ones(1), SIZE)
    assert caught.error.Get_error_class() == MPI.ERR_ROOT
    check_sum(views(comm)[2], 5)


def run(each, _):
    each(comm := WORLD.Dup())
    comm.Free()


play(run)
