"""Draws seeded random legal programs, runs each on MPI's communicators and on ours, and compares
all buffers byte for byte, gaps included. Ranks differ in their datatypes and in their orders."""

import argparse
import itertools
import random
import time

import numpy as np
from mpi4py import MPI

import hccl_mpi

WORLD = MPI.COMM_WORLD
ROOTED = "Bcast", "Reduce", "Gather", "Gatherv", "Scatter", "Scatterv"
REDUCING = "Allreduce", "Reduce", "Scan", "Exscan", "Reduce_scatter_block", "Reduce_scatter"
MOVING = "Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Alltoallw", "Barrier"
INTS = 12  # In each instance of a datatype. All blocks hold a multiple of it.


def compose(left, right, _):
    """Of maps x -> ax + b, held as 16 bits each. It does not commute."""
    first, second = (np.frombuffer(each, "u2").reshape(-1, 2) for each in (left, right))
    second[:, 1] += first[:, 1] * second[:, 0]
    second[:, 0] *= first[:, 0]


OPS = MPI.SUM, MPI.MAX, MPI.BXOR, MPI.Op.Create(compose)


def nested_type(draw):
    """INTS ints in a random layout that is fit to receive into."""
    made = MPI.INT.Dup()
    for count in draw.sample([2, 2, 3], 3):
        extent, inner = made.extent, made
        places = draw.sample(range(count + 1), count)
        match draw.randrange(4):
            case 0:
                made = inner.Create_contiguous(count)
            case 1:
                made = inner.Create_vector(count, 1, 2)
            case 2:
                made = inner.Create_indexed_block(1, places)
            case 3:
                starts = [place * extent + 4 * place for place in places]
                made = MPI.Datatype.Create_struct([1] * count, starts, [inner] * count)
        tight, made = made, made.Create_resized(0, sum(made.Get_true_extent()))
        inner.Free()
        tight.Free()
    return made.Commit()


class Program:
    """`shared` draws alike on all ranks, and `own` does not. Both sides draw the same."""

    def __init__(self, world, seed):
        self.shared, self.own = random.Random(seed), random.Random(f"{seed} {world.rank}")
        self.data = np.random.default_rng([seed, world.rank])
        self.is_ours = isinstance(world, hccl_mpi.Comm)
        half = world.Split(world.rank % 2, -world.rank)
        self.comms = [world.Dup(), half, world.Split(0, self.own.randrange(9)), half.Dup()]
        self.types = [nested_type(self.own) for _ in range(3)]
        self.arrays, self.requests = [], []

    def array(self, ints):
        self.arrays.append(array := self.data.integers(1 << 20, size=ints, dtype="i"))
        return array

    def blocks(self, counts, form=""):
        """A buffer for blocks of so many instances, with this rank's own choice of datatype."""
        datatype = self.own.choice([*self.types, None])
        scale = 1 if datatype else INTS
        datatype, counts = datatype or MPI.INT, [count * scale for count in counts]
        array = self.array((sum(counts) + len(counts)) * datatype.extent // 4)
        if not form:
            return [array, counts[0], datatype]
        starts, end = [0] * len(counts), 0
        for block in self.own.sample(range(len(counts)), len(counts)):
            starts[block], end = end, end + counts[block] + self.own.randrange(2)
        if form == "v":
            return [array, counts, starts, datatype]
        return [
            array,
            counts,
            [each * datatype.extent for each in starts],
            [datatype] * len(counts),
        ]

    def arguments(self, method, comm):
        rank, size, draw = comm.rank, comm.size, self.shared
        count, salt = draw.choice([0, 1, 3, 50, 2000]), draw.randrange(3)
        root = [draw.randrange(WORLD.size) % size] if method in ROOTED else []
        form = method[-1] if method[-1] in "vw" else ""

        def length(*ranks):
            return count * ((salt + sum(ranks) + ranks[0]) % 3) if form else count

        if method in REDUCING:
            counts = [count * (method != "Reduce_scatter" or each % 3) for each in range(size)]
            sent = self.array(sum(counts) if "scatter" in method else count)
            received = self.array(counts[rank] if "scatter" in method else count)
            if method == "Exscan" and rank == 0:
                self.arrays.pop()  # MPI leaves it undefined.
            listed = [counts] if method == "Reduce_scatter" else []
            return [sent, MPI.INT], [received, MPI.INT], *listed, draw.choice(OPS), *root
        if method.startswith("Alltoall"):
            sent = self.blocks([length(rank, peer) for peer in range(size)], form)
            return sent, self.blocks([length(peer, rank) for peer in range(size)], form)
        if method in ("Barrier", "Bcast"):
            return (self.blocks([count]), *root) if root else ()
        one = self.blocks([length(rank)])
        every = self.blocks([length(peer) for peer in range(size)], form)
        return (every, one, *root) if method.startswith("Scatter") else (one, every, *root)

    def step(self):
        draw = self.shared
        comm = draw.choice(self.comms)
        calls = [draw.choice(ROOTED + REDUCING + MOVING) for _ in range(draw.randint(1, 3))]
        calls = [(method, self.arguments(method, comm)) for method in calls]
        form, order = draw.randrange(3), self.own.sample(range(len(calls)), len(calls))
        # MPI's side is only the reference, so it takes the plainest form.
        if form == 0 or not self.is_ours:
            for method, arguments in calls:
                if method == "Allgatherv" and not self.is_ours:
                    # MPICH cuts it by each rank's own extent, and fails if those differ.
                    for root in range(comm.size):
                        comm.Gatherv(*arguments, root)
                else:
                    getattr(comm, method)(*arguments)
        elif form == 1:
            self.requests += [getattr(comm, f"I{name.lower()}")(*given) for name, given in calls]
        else:
            made = [getattr(comm, f"{name}_init")(*given) for name, given in calls]
            for index in order:
                made[index].Start()
            self.requests += made
        if draw.random() < 0.3:
            after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
            comm.Sendrecv(self.array(9000), after, 0, self.array(9000), before)
        if draw.random() < 0.3:
            self.wait()

    def wait(self):
        random.Random(WORLD.rank).shuffle(self.requests)
        while self.requests:
            self.requests.pop().Wait()

    def run(self, steps):
        for _ in range(steps):
            self.step()
        self.wait()
        for each in *self.comms, *self.types:
            each.Free()
        return self.arrays


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--programs", type=int, default=4, help="the fewest to run")
    parser.add_argument("--seconds", type=float, default=0, help="go on to further seeds this long")
    given, began = parser.parse_args(), time.monotonic()
    ours = [hccl_mpi.Comm(WORLD, links=links) for links in ("auto", "p2p")]
    for seed in itertools.count(given.seed):
        expected, found = (Program(world, seed).run(25) for world in (WORLD, ours[seed % 2]))
        for number, pair in enumerate(zip(expected, found, strict=True)):
            assert np.array_equal(*pair), f"seed {seed}: buffer {number} of rank {WORLD.rank}"
        has_enough = seed - given.seed + 1 >= given.programs
        if WORLD.bcast(has_enough and time.monotonic() - began > given.seconds):
            break
    if WORLD.rank == 0:
        print(f"seeds {given.seed} to {seed}: all passed")


main()
