"""Communicators that are made from ours."""

import copy
import operator
import pickle
import sys
import time

import numpy as np
import pytest
from mpi4py import MPI

import hccl_mpi
from hccl_mpi.native import entry

pytestmark = pytest.mark.mpi

plain = MPI.Intracomm(MPI.COMM_WORLD)
rank, size = plain.rank, plain.size
after, before = (rank + 1) % size, (rank - 1) % size


@pytest.fixture(scope="module")
def comm():
    return hccl_mpi.Comm(plain, buffer_size=1 << 20)


def idup(comm):
    made, request = comm.Idup()
    request.Wait()
    return made


def from_group(method):
    def make(comm):
        group = comm.group.Incl(range(0, size, 2))
        takes_part = method == "Create" or rank % 2 == 0
        return getattr(comm, method)(group) if takes_part else MPI.Intracomm()

    return make


def sub(comm):
    cart = comm.Create_cart(MPI.Compute_dims(size, 2))
    made = cart.Sub([True, False])
    cart.Free()
    return made


CONSTRUCTORS = {
    "Clone": lambda comm: comm.Clone(),
    "Dup": lambda comm: comm.Dup(),
    "Dup_with_info": lambda comm: comm.Dup_with_info(MPI.INFO_ENV),
    "Idup": idup,
    "Create": from_group("Create"),
    "Create_group": from_group("Create_group"),
    "Split": lambda comm: comm.Split(MPI.UNDEFINED if rank == 2 else rank % 2, key=-rank),
    "Split_type": lambda comm: comm.Split_type(MPI.COMM_TYPE_SHARED),
    "Create_cart": lambda comm: comm.Create_cart([max(1, size - 1)], reorder=True),
    "Sub": sub,
    "Create_graph": lambda comm: comm.Create_graph(range(1, size + 1), [*range(1, size), 0]),
    "Create_dist_graph": lambda comm: comm.Create_dist_graph([rank], [1], [after]),
    "adjacent": lambda comm: comm.Create_dist_graph_adjacent([before], [after]),
}


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_it_keeps_its_class_and_options_and_runs_here(comm, name):
    theirs, ours = CONSTRUCTORS[name](plain), CONSTRUCTORS[name](comm)
    assert isinstance(ours, type(theirs)) and bool(ours) == bool(theirs)
    if not ours:
        assert ours == MPI.COMM_NULL
        return
    assert isinstance(ours.topology, int)
    assert {theirs.topology: 1}[ours.topology] and operator.index(ours.topology) == theirs.topology
    assert ours.rank in ours.topology.group(0)
    total = np.array([rank])
    ours.Allreduce(MPI.IN_PLACE, total)
    assert total[0] == theirs.allreduce(rank)
    assert ours.stats().calls == 1
    assert ours._session.options.buffer_size == 1 << 20
    ours.Free()
    theirs.Free()
    assert ours.status == "invalid"


def test_free_reaches_the_next_class_in_line():
    freed = []

    class Noting(MPI.Intracomm):
        def Free(self):
            freed.append(self.size)
            super().Free()

    class Both(hccl_mpi.Comm, Noting):
        pass

    comm = Both(plain.Dup())
    comm.free()
    assert freed == [size] and comm == MPI.COMM_NULL


def test_free_reaches_a_method_that_has_replaced_mpi4pys(comm):
    """The pytest plugin postpones frees so."""
    freed, free = [], MPI.Comm.Free
    twin = comm.Dup()
    entry.set_class_attribute(MPI.Comm, "Free", lambda each: freed.append(each.size) or free(each))
    try:
        twin.Free()
    finally:
        entry.set_class_attribute(MPI.Comm, "Free", free)
    assert freed == [size] and twin == MPI.COMM_NULL


def test_a_subclass_survives_dup():
    class Mine(hccl_mpi.Comm):
        def Allgather(self, *buffers):
            raise AssertionError("lower-case methods do not call upper-case ones")

    made = Mine(plain).Dup()
    assert type(made) is Mine and made.allgather(rank) == list(range(size))
    made.free()


def test_the_first_call_is_fast_even_after_idup(comm):
    total = np.ones(1)
    comm.Allreduce(MPI.IN_PLACE, total)
    made = idup(comm)
    made.Iallreduce(MPI.IN_PLACE, total).Wait()
    assert total[0] == size**2
    stats = made.stats()
    assert (stats.calls, stats.fast_launches, stats.handed_to_mpi) == (1, 1, {})
    made.Free()


def test_communicators_of_the_same_ranks_keep_their_calls_apart(comm):
    """Each rank starts the calls in an order of its own."""
    left_out = comm.Split(MPI.UNDEFINED if rank == 0 else 0)
    made = [comm.Dup(), comm.Split(), *(comm.Create_group(comm.group, tag) for tag in (1, 1, 2))]
    made.append(made[0].Dup())
    totals = [np.full(3, number) for number in range(len(made))]
    order = np.random.default_rng(rank).permutation(len(made))
    for request in [made[number].Iallreduce(MPI.IN_PLACE, totals[number]) for number in order]:
        request.Wait()
    assert [total[0] for total in totals] == [number * size for number in range(len(made))]
    for each in *made, left_out:
        each.free()


@pytest.mark.parametrize("count", [1, 500, 40_000])
def test_unreceived_messages_of_one_communicator_do_not_hold_up_another(comm, count):
    """The root fills the queues and the rings with messages that the others receive last."""
    early, late = [comm.Dup() for _ in range(70)], comm.Dup()
    arrays = [np.full(count, number if rank == 0 else -1) for number in range(len(early))]

    def start():
        return [each.Ibcast(array) for each, array in zip(early, arrays, strict=True)]

    requests = start() if rank == 0 else []
    late.Allreduce(MPI.IN_PLACE, total := np.ones(count))
    for request in requests or start():
        request.Wait()
    assert (total == size).all()
    assert all((array == number).all() for number, array in enumerate(arrays))
    for each in *early, late:
        each.Free()


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize(("comms", "calls"), [(1, 1), (4, 20)])
def test_small_sends_go_through_while_their_receivers_wait_inside_mpi(comm, comms, calls):
    """The standard does not promise it, but programs count on it."""
    made = [comm.Dup() for _ in range(comms)]
    if rank == 1:
        plain.recv(source=0)
    for number, each in enumerate(made * calls):
        each.Bcast(value := np.array(number if rank == 0 else -1))
        assert value == number
    if rank == 0:
        plain.send(None, 1)
    for each in made:
        each.Free()


@pytest.mark.skipif(size != 2, reason="one sender and one receiver")
def test_a_sender_may_be_far_ahead_on_one_communicator_when_it_meets_on_another():
    comm = hccl_mpi.Comm(plain, links="auto")
    other = comm.Dup()
    if rank == 1:
        other.Barrier()
    for number in range(1050):
        comm.Bcast(value := np.array(number if rank == 0 else -1))
        assert value == number
    if rank == 0:
        other.Barrier()
    other.Free()


@pytest.mark.skipif(size != 2, reason="one sender and one receiver")
def test_a_pending_call_does_not_let_another_communicator_run_away():
    comm = hccl_mpi.Comm(plain, links="auto")
    other, value, made = comm.Dup(), np.zeros(1), 0
    request = other.Ibcast(np.zeros(1)) if rank == 1 else None
    if rank == 0:
        requests = [comm.Ibcast(value) for _ in range(4000)]
        time.sleep(0.3)
        made = sum(each.Test() for each in requests)
        request = other.Ibcast(np.zeros(1))
    request.Wait()  # It gets through all the same.
    for each in requests if rank == 0 else [comm.Ibcast(value) for _ in range(4000)]:
        each.Wait()
    other.Free()
    assert made < 2000


def test_copies_are_local_and_share_the_session(comm):
    for made in comm.Create_cart([size]), idup(comm.Split()):
        wrappers = [type(made), copy.copy, copy.deepcopy]
        same = wrappers[rank](made) if rank < len(wrappers) else made
        assert same.allreduce(1) == size
        assert made.stats().calls == 1
        if rank == 0:
            assert type(type(made)(MPI.Intracomm(made))) in (MPI.Cartcomm, MPI.Intracomm)
        made.Free()


def test_mpi4pys_unbound_methods_make_usable_duplicates(comm):
    grid = comm.Create_cart([size])
    pending, request = MPI.Comm.Idup(comm)
    request.Wait()
    for made in MPI.Comm.Dup(comm), MPI.Comm.Clone(grid), pending:
        assert made.status == "ready" and made.allreduce(1) == size
        assert made.stats().calls == 1
        made.Free()
        assert made.status == "invalid"
    grid.Free()


def test_communicators_pass_petsc4pys_test_of_their_class(comm):
    made = comm.Dup(), comm.Create_cart([size])
    for cls in map(type, (comm, *made)):
        assert cls.__module__ == "mpi4py.MPI"
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            assert pickle.loads(pickle.dumps(cls, protocol)) is cls
    for each in made:
        each.Free()


def test_only_the_predefined_pickle(comm):
    assert pickle.loads(pickle.dumps(hccl_mpi.COMM_WORLD)) is hccl_mpi.COMM_WORLD
    assert pickle.loads(pickle.dumps(comm)) == MPI.COMM_WORLD
    made = comm.Dup()
    with pytest.raises(ValueError, match="cannot serialize"):
        pickle.dumps(made)
    made.Disconnect()
    assert not made and made.status == "invalid"


@pytest.mark.mpi(min_size=2)
def test_intercommunicators_are_counted(comm):
    half = comm.Split(rank % 2)
    bridge = half.Create_intercomm(0, comm, 1 - rank % 2)
    twin, merged = bridge.Dup(), bridge.Merge(rank % 2)
    assert isinstance(twin, MPI.Intercomm) and isinstance(merged, MPI.Intracomm)
    assert twin.allgather(rank) == list(range(1 - rank % 2, size, 2))
    assert merged.allreduce(1) == size
    assert half.stats().handed_to_mpi == {"intercommunicator": 1, "merged intercommunicator": 1}
    for each in merged, twin, bridge, half:
        each.Free()


def test_regrouping_at_random_runs_no_python_of_ours():
    comm, random = (
        hccl_mpi.Comm(plain, links="auto", buffer_size=17 << 20),
        np.random.default_rng(0),
    )
    if comm._session.context.topology.host_count > 1 or comm._session.options.algo:
        pytest.skip("C plans by itself only on one host, where the rules choose")
    frames = []
    for _ in range(30):
        colors, keys = random.integers(3, size=(2, size))
        members = sorted(np.flatnonzero(colors == colors[rank]), key=keys.__getitem__)
        root, total, told = int(keys.sum()) % len(members), np.zeros(1), np.array([rank])
        own, color, key = np.array([2.0**rank]), int(colors[rank]), int(keys[rank])
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
        part = comm.Split(color, key)
        twin = part.Dup()
        twin.Allreduce(own, total)
        part.Bcast(told, root)
        sys.setprofile(None)
        twin.Free()
        part.Free()
        assert (total, told) == (sum(2.0**each for each in members), members[root])
    planning = "planner.py", "constructors.py", "base_comm.py", "comm.py", "derived.py"
    assert not [code for code in frames if code.co_filename.endswith(planning)]


def test_a_duplicate_repeats_the_calls_of_one_that_was_freed(comm):
    for count in 3, 3, 5, 3:
        twin, own, total = comm.Dup(), np.full(count, rank + 1), np.zeros(count, int)
        twin.Allreduce(own, total)
        assert (total == size * (size + 1) // 2).all() and twin.stats().calls == 1
        twin.Free()
        assert twin.status == "invalid"
