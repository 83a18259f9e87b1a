"""Run on two ranks by test_bench.py. It breaks our calls, and the suite must notice."""

import contextlib
import io
from itertools import count
from unittest import mock

import numpy as np
from mpi4py import MPI

from hccl_mpi import Comm
from hccl_mpi.bench.patterns import halos, reductions
from hccl_mpi.bench.patterns.snippet import Pattern, Snippet
from hccl_mpi.cli import main

world = MPI.COMM_WORLD


def bench(only, *flags):
    """The exit code, and on rank 0 all output."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output):
        code = main(["bench", "-s", "patterns", "-n", "1", "-t", "0.01", "--only", only, *flags])
    return code, world.bcast(output.getvalue())


def is_caught(only, method, broken):
    with mock.patch.object(Comm, method, broken):
        code, output = bench(only)
        assert code == 1 and output.count("wrong result from hccl_mpi") == 1, output
        assert bench(only, "-c", "0")[0] == 0


def a_wrong_element_on_one_rank_in_the_first_or_in_later_calls():
    real = Comm.Alltoallw
    for goes_wrong in (lambda call: call == 0), (lambda call: call > 0):

        def broken(comm, send, receive, goes_wrong=goes_wrong, calls=count()):  # noqa: B008
            real(comm, send, receive)
            receive[0][-1, -1, -1] += goes_wrong(next(calls)) and comm.rank == 1

        is_caught("slab small", "Alltoallw", broken)


def a_missing_result_a_filled_gap_and_a_wrong_object():
    real = Comm.Bcast
    is_caught("padded small", "Allgatherv", lambda *_: None)
    is_caught("vector small", "Bcast", lambda comm, column: real(comm, column[0]))
    is_caught("allreduce float", "allreduce", lambda comm, value: value)


def numpy_overrules_mpi():
    with mock.patch.object(halos._Grid, "neighbor", lambda *_: 0):
        code, output = bench("torus small")
    assert code == 1 and "MPI's own result is wrong" in output, output


def only_calls_handed_to_mpi_during_the_row_are_marked():
    op, vector = MPI.Op.Create(lambda *_: None), np.zeros(1 << 17)

    def too_long(comm):
        """A user's op must get its vector whole, and this one is longer than the buffer."""
        comm.Allreduce(MPI.IN_PLACE, vector, op)

    def directly(place, _):
        return Snippet(too_long)

    def in_a_child(place, _):
        def used(comm):
            child = comm.Dup()
            too_long(child)
            return child

        return Snippet(lambda comm: used(comm).Free(), child=used)

    probes = [Pattern("Allreduce", "probe", make) for make in (directly, in_a_child)]
    with mock.patch.object(reductions, "PATTERNS", probes):
        code, output = bench("probe,late small", "--buffer-size", "64K")
    marks = ["handed to MPI" in line for line in output.splitlines() if " ok" in line]
    assert (code, marks) == (0, [True, True, False]), output


a_wrong_element_on_one_rank_in_the_first_or_in_later_calls()
a_missing_result_a_filled_gap_and_a_wrong_object()
numpy_overrules_mpi()
only_calls_handed_to_mpi_during_the_row_are_marked()
print("done")
