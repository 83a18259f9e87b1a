"""Runs seeded random programs under the launcher, and compares all buffers with NumPy's answers,
gaps included. Ranks differ in their front ends, datatypes, ignored arguments and orders of waits.
Each program has a mismatch, and goes on after it."""

import argparse
import itertools
import os
import random
import time
from contextlib import nullcontext, suppress
from functools import partial

import mpi4py
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="of the first program")
parser.add_argument("--programs", type=int, default=4, help="the fewest to run")
parser.add_argument("--seconds", type=float, default=0, help="go on to further seeds this long")
parser.add_argument("--any-level", action="store_true", help="each rank draws its thread level")
parser.add_argument("--gpus", action="store_true", help="each buffer draws its kind of memory")
GIVEN = parser.parse_args()
if GIVEN.any_level:
    rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
    levels = random.Random(GIVEN.seed).sample(["single", "funneled", "serialized", "multiple"], 4)
    mpi4py.rc.thread_level = levels[int(rank) % 4]

# ruff: noqa: E402  The thread level must be set first.
from front_ends import FORMS, HAS_PERSISTENT_CALLS, through_c, through_python
from modelled_calls import PLAIN, REDUCING, Buffer, Call, Choice, nested_layout
from mpi4py import MPI

import hccl_mpi

WORLD = MPI.COMM_WORLD


def goes_to_mpi(form):
    """Such calls get plain arguments, since it is not MPI that is tested."""
    return GIVEN.any_level and form != "blocking"


class Program:
    """`shared` draws alike on all ranks, and `own` does not."""

    def __init__(self, seed):
        self.seed, self.failing, self.pending = seed, None, []
        self.shared, self.own = random.Random(seed), random.Random(f"{seed} {WORLD.rank}")
        if GIVEN.gpus:
            from gpu_cases import copy_to_any_memory

            Buffer.copy_to_gpu = partial(copy_to_any_memory, self.own)
        # A communicator that a plain object has made is plain too.
        self.has_plain_ones = seed % 3 == 2
        half = self.parent(WORLD).Split(WORLD.rank % 2, -WORLD.rank)
        shuffled = self.parent(WORLD).Split(0, self.own.randrange(9))
        self.comms = [self.parent(WORLD).Dup(), shuffled, half, self.parent(half).Dup()]
        self.layouts = [PLAIN, *(nested_layout(self.own) for _ in range(3))]
        can_persist = HAS_PERSISTENT_CALLS or not self.has_plain_ones
        self.forms = FORMS if can_persist else FORMS[:2]

    def view(self, comm):
        return self.own.choice([comm, comm, MPI.Intracomm(comm), MPI.Comm.f2py(comm.py2f())])

    def parent(self, comm):
        return self.view(comm) if self.has_plain_ones else comm

    def fail(self, problem):
        raise AssertionError(f"seed {self.seed}, rank {WORLD.rank}: {problem}")

    # ---- One call ----

    def make(self, comm, call, form):
        if form == "persistent" and not HAS_PERSISTENT_CALLS:
            through, view = through_python, comm
        else:
            through, view = self.own.choice([through_python] * 2 + [through_c]), self.view(comm)
        call.goes_to_mpi = goes_to_mpi(form)
        call.story = f"{call.choice}, {form}, {through.__name__} on {type(view)}"
        return through(view, call, form, self.own)

    def unless_failing(self, comm):
        """There a call may raise. If it does not, it must be right."""
        return suppress(MPI.Exception) if comm is self.failing else nullcontext()

    def check(self, call):
        if not call.is_right():
            self.fail(f"wrong data after {call.story}")

    def calls(self, comm):
        choices = [Choice.drawn(self.shared, comm.size) for _ in range(self.shared.randint(1, 3))]
        form, made = self.shared.choice(self.forms), []
        for choice in choices:
            if self.own.random() < 0.05 and not goes_to_mpi(form):
                self.bad_call(comm, form)
            call = Call(choice, comm, self.own, [PLAIN] if goes_to_mpi(form) else self.layouts)
            with self.unless_failing(comm):
                if (request := self.make(comm, call, form)) is None:
                    self.check(call)
                else:
                    made.append((comm, call, request, form == "persistent"))
        self.pending += made
        self.start([each for each in made if each[-1]])

    def start(self, persistent):
        for entry in self.own.sample(persistent, len(persistent)):
            comm, call, request, _ = entry
            call.is_started = False
            call.reset()
            with self.unless_failing(comm):
                request.Start()
                call.is_started = True

    def wait(self):
        """Persistent calls run twice."""
        pending, self.pending = self.pending, []
        persistent = [each for each in pending if each[-1]]
        self.wait_for(pending)
        self.start(persistent)
        self.wait_for(persistent)
        for _, _, request, _ in persistent:
            request.Free()

    def wait_for(self, pending):
        for comm, call, request, is_persistent in self.own.sample(pending, len(pending)):
            if is_persistent and not call.is_started:
                continue
            with self.unless_failing(comm):
                way = self.own.randrange(3)
                if way == 0:
                    while not request.Test():
                        os.sched_yield()
                elif way == 1 and isinstance(request, MPI.Request):
                    MPI.Request.Waitall([request])
                else:
                    request.Wait()
                self.check(call)

    def lower_case_call(self, comm):
        draw, rank, ranks = self.shared, comm.rank, range(comm.size)
        root, salt = draw.randrange(1 << 20) % comm.size, draw.randrange(99)
        value = draw.choice([int, lambda n: [n] * n, lambda n: np.arange(n, n + 9000.0)])
        values = [value(salt + each) for each in ranks]
        own, sums = values[rank], list(itertools.accumulate(values))
        cases = {
            "bcast": ((own, root), values[root]),
            "scatter": ((values if rank == root else None, root), own),
            "gather": ((own, root), values if rank == root else None),
            "allgather": ((own,), values),
            "alltoall": ((values,), [own] * comm.size),
            "allreduce": ((own,), sums[-1]),
            "reduce": ((own, MPI.SUM, root), sums[-1] if rank == root else None),
            "scan": ((own,), sums[rank]),
            "exscan": ((own,), sums[rank - 1] if rank else None),
        }
        arguments, expected = cases[method := draw.choice(list(cases))]
        found = getattr(self.view(comm), method)(*arguments)
        np.testing.assert_equal(found, expected, f"seed {self.seed}: {method}")

    # ---- Errors ----

    def bad_call(self, comm, form):
        """This rank alone makes it, and it leaves no trace."""
        call = Call(Choice("Reduce", 1, 0, 0, False, 0), comm, self.own, self.layouts)
        if self.own.randrange(2):
            call.op, wanted = MPI.OP_NULL, MPI.ERR_OP
        else:
            call.roots, wanted = [comm.size], MPI.ERR_ROOT
        try:
            self.make(comm, call, form)
        except MPI.Exception as error:
            if error.Get_error_class() == wanted or comm is self.failing:
                return
        self.fail(f"no error of class {wanted} from {call.story}")

    def mismatch(self):
        draw = self.shared
        comm = self.failing = self.comms[index := draw.randrange(2)]
        choice = Choice.drawn(draw, comm.size)._replace(count=draw.choice([1, 2000]))
        others = [choice._replace(method="Allreduce" if choice.method == "Barrier" else "Barrier")]
        if choice.method in (*REDUCING, "Bcast", "Allgather", "Alltoall"):
            others.append(choice._replace(count=choice.count + 1))
        if choice.method in REDUCING:
            others.append(choice._replace(op=0 if choice.op else 1))
        other, odd_rank = draw.choice(others), draw.randrange(comm.size)
        call = Call(other if comm.rank == odd_rank else choice, comm, self.own, self.layouts)
        form = draw.choice(FORMS[: 1 if GIVEN.any_level else 2])  # MPI reports no mismatch.
        with suppress(MPI.Exception):
            if (request := self.make(comm, call, form)) is not None:
                request.Wait()
        for _ in range(draw.randrange(4)):
            time.sleep(self.own.choice([0, 0, 0.2]))  # Ranks hear of it in different calls.
            self.calls(comm)
        with suppress(MPI.Exception):
            self.make(comm, Call(choice._replace(method="Barrier"), comm, None, None), "blocking")
            self.fail(f"a barrier passed after {choice} met {other}")
        self.wait()
        if draw.randrange(2) and not self.has_plain_ones:
            comm.resume()
        else:
            self.comms[index] = self.parent(comm).Dup()
            comm.Free()
        self.failing = None

    # ---- The program ----

    def step(self):
        draw = self.shared
        self.calls(comm := draw.choice(self.comms))
        if draw.random() < 0.2:
            self.lower_case_call(comm)
        if draw.random() < 0.3:
            after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
            comm.Sendrecv(np.ones(9000), after, 0, np.empty(9000), before)
        if draw.random() < 0.3:
            self.wait()

    def run(self, steps):
        bad_step = self.shared.randrange(steps)
        for step in range(steps):
            if step == bad_step and WORLD.size > 1:
                self.mismatch()
            self.step()
        self.wait()
        for each in *self.comms, *(layout.datatype for layout in self.layouts[1:]):
            each.Free()


def main():
    assert isinstance(WORLD, hccl_mpi.Comm), "start it with python -m hccl_mpi"
    WORLD.Set_errhandler(MPI.ERRORS_RETURN)  # Or an error in C would end the job.
    began = time.monotonic()
    for seed in itertools.count(GIVEN.seed):
        try:
            Program(seed).run(60)
        except Exception as error:
            error.add_note(f"in the program of seed {seed}")
            raise
        has_enough = seed - GIVEN.seed + 1 >= GIVEN.programs
        if WORLD.bcast(has_enough and time.monotonic() - began > GIVEN.seconds):
            break
    if WORLD.rank == 0:
        print(f"seeds {GIVEN.seed} to {seed}: all passed")


main()
