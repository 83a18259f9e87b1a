"""What the programs with scenarios share. Each runs under `python -m mpi4py`."""

import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI

import hccl_mpi

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LARGE = 300_000  # Elements: several slices, each too long for MPI to send at once.
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def meet():
    """A barrier that leaves the cores to others."""
    request = WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.002)


class Waiting:
    """A communicator whose collectives are made as nonblocking calls, and awaited."""

    def __init__(self, comm):
        self.comm = comm

    def __getattr__(self, name):
        start = getattr(self.comm, f"I{name.lower()}", None)
        if start is None:
            return getattr(self.comm, name)
        return lambda *arguments, **keywords: start(*arguments, **keywords).Wait()


def new_comm(blocking=True, of=WORLD, **options):
    meet()
    comm = hccl_mpi.Comm(of.Dup(), **options)
    return comm if blocking else Waiting(comm)


@contextmanager
def raises(kind, *fragments):
    caught, began = SimpleNamespace(), time.monotonic()
    try:
        yield caught
    except kind as error:
        caught.error, caught.seconds = error.with_traceback(None), time.monotonic() - began
        for fragment in fragments:
            assert fragment in str(error), f"rank {RANK}: no {fragment!r} in {str(error)!r}"
    else:
        raise AssertionError(f"rank {RANK} raised no {kind.__name__}")


def check_sum(comm, count=LARGE):
    values, total = np.arange(count) + comm.rank, np.zeros(count, int)
    comm.Allreduce(values, total)
    assert (total == np.arange(count) * comm.size + sum(range(comm.size))).all()


def recover(comm):
    assert comm.status == "suspended"
    comm.resume()
    assert comm.status == "ready"
    check_sum(comm)


def play(run):
    """Calls `run(scenario, blocking)` for each. Two jobs, given 0 and 1, take opposite turns."""
    turn, *chosen = sys.argv[1:]
    for number, each in enumerate(SCENARIOS):
        if not chosen or each.__name__ in chosen:
            run(each, number % 2 == int(turn))
            meet()
            if RANK == 0:
                print(f"passed: {each.__name__}", flush=True)
