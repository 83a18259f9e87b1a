"""Deadlocks that must be named, and legal waits that must not be, on 3 ranks under the launcher.

The library's patience is cut to a fraction, so the legal ones are harder than they would be.
"""

import ctypes
import inspect
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from mpi4py import MPI

from hccl_mpi import CollectiveTimeout, DeadlockError
from hccl_mpi.runtime.faults import surveyor

surveyor.FIRST_SURVEY_AFTER = surveyor.BETWEEN_SURVEYS = 0.1
surveyor.DEADLOCK_AFTER = 0.7
LONG = 1.6
WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.Get_rank(), WORLD.Get_size()
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE
SMALL, LARGE = np.zeros(1), np.zeros(1 << 18)
SCENARIOS = {}


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    body = next(n for n, line in enumerate(lines) if line.startswith("def "))
    found = next(n for n, line in enumerate(lines) if n > body and text in line)
    return f"deadlocks.py:{first + found} in {function.__name__}"


def deadlock(*words, at=None, culprits=None):
    """All ranks must get an error with these words, and with the line that has the text `at`."""

    def register(function):
        def run(comm):
            try:
                function(comm)
                comm.Barrier()
            except DeadlockError as error:
                for word in *words, line_of(function, at) if at else "":
                    assert word in str(error), f"{word!r} is not in {error}"
                assert isinstance(error, CollectiveTimeout)
                assert culprits in (None, error.missing_ranks), error.missing_ranks
            else:
                raise AssertionError("no error")

        SCENARIOS[function.__name__] = run

    return register


def legal(function):
    SCENARIOS[function.__name__] = lambda comm: (function(comm), comm.Barrier())


@deadlock("ranks 0-2 wait for each", "Recv(source=2, tag=7) on ring", "receives first", at="Recv")
def all_receive_first(comm):
    comm.Set_name("ring")
    comm.Recv(SMALL, LEFT, 7)


@deadlock("Send(dest=1, tag=0, 2 MiB)", "sends first", at="Send", culprits=[0, 1])
def both_send_first(comm):
    if RANK < 2:
        comm.Send(LARGE, 1 - RANK)


@deadlock("rank 0 sends tag 41 to rank 1, which asks it for tag 42", "Barrier", at="Send")
def the_tags_of_a_large_message_differ(comm):
    if RANK == 0:
        comm.Send(LARGE, 1, 41)
    elif RANK == 1:
        comm.Recv(LARGE, 0, 42)


@deadlock("rank 2 sends tag 1 to rank 0, which asks it for tag 2", "recv(source=2", at="recv")
def the_tags_of_a_message_that_has_left_differ(comm):
    if RANK == 2:
        comm.send("hello", 0, 1)
    elif RANK == 0:
        comm.recv(source=2, tag=2)


@deadlock("on MPI_COMM_WORLD, but that rank receives on communicator", "Probe(source=ANY_SOURCE")
def the_communicators_differ(comm):
    if RANK == 1:
        WORLD.Send(SMALL, 2, 5)
    try:
        RANK == 2 and comm.Probe(tag=5)
    finally:
        RANK == 2 and WORLD.Recv(SMALL, 1, 5)


@deadlock("Waitall for Irecv(source=2, tag=4) on", "ranks 1-2  Allreduce(count=1", at="Waitall")
def one_is_in_waitall_and_the_rest_in_allreduce(comm):
    if RANK == 0:
        MPI.Request.Waitall([comm.Irecv(SMALL, 1, 3), comm.Irecv(LARGE, 2, 4)])
    if RANK == 1:
        comm.Send(SMALL, 0, 3)
    comm.Allreduce(MPI.IN_PLACE, SMALL)


@deadlock("Waitany for Recv_init(source=1, tag=0), Issend(dest=2, tag=0, 8 B)")
def no_request_of_a_waitany_can_end(comm):
    if RANK == 0:
        (lasting := comm.Recv_init(SMALL, 1, 0)).Start()
        MPI.Request.Waitany([lasting, comm.Issend(SMALL, 2)])


@deadlock("Sendrecv(source=0 (rank 2), tag=1)", "Sendrecv_replace(source=2 (rank 0), tag=2)")
def peers_are_named_in_both_numberings(comm):
    reversed_ = comm.Split(0, -RANK)
    if RANK == 0:
        reversed_.Sendrecv(SMALL, 0, 1, SMALL.copy(), 0, 1)
    elif RANK == 2:
        reversed_.Sendrecv_replace(SMALL, 2, 3, 2, 2)


@deadlock("Bcast(count=1, dtype=float64, root=1)", "Wait for ", "Barrier", culprits=[0, 1])
def collectives_of_two_communicators_cross(comm):
    one, other = comm.Split(RANK // 2), comm.Split(RANK // 2)
    if RANK == 0:
        one.Bcast(SMALL, 1)
    elif RANK == 1:
        other.Ibarrier().Wait()


@deadlock("rank 1 waits for itself")
def an_idle_pool_of_threads_hides_nothing(comm):
    with ThreadPoolExecutor(1) as pool:
        if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            pool.submit(int).result()
        if RANK == 1:
            comm.Ssend(SMALL, 1)


@deadlock("Wait for Irecv(source=1, tag=6) on gone", "ranks 1-2  allreduce on", at="Wait()")
def a_request_outlives_its_communicator(comm):
    (gone := comm.Dup()).Set_name("gone")
    if RANK == 0:
        request = gone.Irecv(SMALL, 1, 6)
        gone.Free()
        request.Wait()
    comm.allreduce({RANK}, op=set.union)


@legal
def a_wait_needs_no_descriptor_and_no_stack(comm):
    def descend(depth):
        return descend(depth - 1) if depth else comm.recv(source=0)

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if RANK == 0:
        time.sleep(LONG)
        comm.send(None, 1), comm.send(None, 2)
    elif RANK == 1:
        descend(sys.getrecursionlimit() - len(inspect.stack(0)) - 5)
    else:
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        comm.recv(source=0)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@legal
def workers_idle_while_their_master_computes(comm):
    if RANK == 0:
        time.sleep(LONG)
        for worker in 1, 2:
            comm.send(None, worker)
    else:
        comm.recv()


@legal
def a_waitany_needs_only_the_rank_that_computes(comm):
    if RANK == 0:
        requests = [comm.Irecv(SMALL, 1), comm.Irecv(LARGE, 2)]
        MPI.Request.Waitany(requests)
        comm.Send(SMALL, 1)
        MPI.Request.Waitall(requests)
    else:
        time.sleep(LONG) if RANK == 2 else comm.Recv(SMALL, 0)
        comm.Send(SMALL, 0)


@legal
def a_second_thread_will_send(comm):
    if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
        if RANK == 0:
            threading.Timer(LONG, comm.send, (None, 1)).start()
        comm.recv(source=LEFT)
        if RANK:
            comm.send(None, RIGHT)


@legal
def a_collective_advances_behind_a_receive(comm):
    if RANK == 2:
        time.sleep(LONG)
    request = comm.Ibarrier()
    if RANK == 1:
        comm.recv(source=0)
    request.Wait()
    if RANK == 0:
        comm.send(None, 1)


@legal
def a_receive_passes_us_by(comm):
    """Its request gets the handle of an earlier one, which was for another peer."""
    mpi, handle = ctypes.CDLL(MPI.__file__), ctypes.c_size_t
    if RANK == 0:
        comm.Irecv(SMALL, 1).Wait()
        place = ctypes.c_void_p(SMALL.ctypes.data)
        arguments = 1, handle(MPI.DOUBLE.handle), 2, 0, handle(comm.handle)
        mpi.PMPI_Irecv(place, *arguments, ctypes.c_void_p(MPI._addressof(request := MPI.Request())))
        request.Wait()
    else:
        time.sleep(LONG if RANK == 2 else 0.1)
        comm.Send(SMALL, 0)


for name in sys.argv[1:]:
    SCENARIOS[name](WORLD.Dup())
    WORLD.Barrier()
    if RANK == 0:
        print(f"passed: {name}", flush=True)
