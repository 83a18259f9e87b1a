"""Seeded random programs, with delays and faults, compared with NumPy.

All ranks draw the same program and all ranks' inputs, so each knows the answer by itself.
"""

import argparse
import itertools
import random
import time
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from staging import RANK, WORLD, raises

from hccl_mpi import Comm, HcclError, MismatchError
from hccl_mpi.runtime import fabric
from hccl_mpi.schedule.collectives import REDUCING, ROOTED, Collective

OPS = [(MPI.SUM, np.add), (MPI.MAX, np.maximum), (MPI.MIN, np.minimum)]
DTYPES = [np.int8, np.int32, np.int64, np.float32, np.float64]
COUNTS = [0, 1, 3, 13, 100, 1000, 5000, 40_000]
SMALLEST_TAG_LIMIT = 32767


class Call(NamedTuple):
    method: str
    arguments: list
    keywords: dict
    output: np.ndarray
    expected: np.ndarray | None


def draw_call(draw, rank, size):
    collective, dtype = draw.choice(list(Collective)), draw.choice(DTYPES)
    name, root, count = collective.method, draw.randrange(size), draw.choice(COUNTS)
    op, fold = draw.choice(OPS)
    numbers = np.random.default_rng(draw.getrandbits(32))
    # counts[sender][receiver]; all but Alltoallv use only the first row.
    counts = np.full((size, size), count)
    if name.endswith("v") or name == "Reduce_scatter":
        counts = numbers.integers(0, 3, (size, size)) * count // 2
    row = counts[0].tolist()
    data = numbers.integers(-9, 9, (size, max(count, counts.sum(axis=1).max()))).astype(dtype)

    def block(values, lengths, index):
        return values[sum(lengths[:index]) :][: lengths[index]]

    def listed(values, lengths):
        return [values, lengths] if name.endswith("v") else values

    sent, sent_counts, received_counts = data[rank, :count], None, None
    match name:
        case "Barrier":
            return Call(name, [], {}, sent, None)
        case "Bcast":
            return Call(name, [sent], {"root": root}, sent, data[root, :count].copy())
        case "Allreduce" | "Reduce" | "Scan" | "Exscan":
            ranks = {"Scan": rank + 1, "Exscan": max(rank, 1)}.get(name, size)
            expected = fold.reduce(data[:ranks, :count], dtype=dtype)
        case "Reduce_scatter" | "Reduce_scatter_block":
            sent = data[rank, : sum(row)]
            expected = block(fold.reduce(data, dtype=dtype), row, rank)
        case "Scatter" | "Scatterv":
            sent, sent_counts, expected = data[rank, : sum(row)], row, block(data[root], row, rank)
        case "Alltoall" | "Alltoallv":
            sent_counts, received_counts = counts[rank].tolist(), counts[:, rank].tolist()
            sent = data[rank, : sum(sent_counts)]
            expected = np.concatenate([block(data[r], counts[r], rank) for r in range(size)])
        case _:
            sent, received_counts = data[rank, : row[rank]], row
            expected = np.concatenate([data[r, : row[r]] for r in range(size)])
    output = np.full_like(expected, 99)
    keywords = {"root": root} if collective in ROOTED else {}
    keywords |= {"op": op} if collective in REDUCING else {}
    keywords |= {"recvcounts": row} if name == "Reduce_scatter" else {}
    arguments = [
        listed(sent, sent_counts) if sent_counts else sent,
        listed(output, received_counts) if received_counts else output,
    ]
    has_output = (
        rank == root if name in ("Reduce", "Gather", "Gatherv") else name != "Exscan" or rank
    )
    return Call(name, arguments, keywords, output, expected if has_output else None)


def check(call, where):
    if call.expected is not None:
        np.testing.assert_array_equal(call.output, call.expected, f"{call.method}, {where}")


def make_comms(draw, count):
    comms = []
    for number in range(count):
        colours = [draw.randrange(1 + number % 2) for _ in range(WORLD.size)]
        places = draw.sample(range(WORLD.size), WORLD.size)
        options = {
            "links": ["auto", "p2p"][number // 2 % 2],
            "engine": draw.choice(["auto", "host", "aicpu"]),
            "buffer_size": draw.choice([64 << 10, 16 << 20]),
            "timeout": draw.choice([None, 60]),
        }
        split = colours[RANK], places[RANK]
        is_derived = draw.random() < 0.5
        comms.append(
            Comm(WORLD, **options).Split(*split)
            if is_derived
            else Comm(WORLD.Split(*split), **options)
        )
    return comms


def cause_fault(draw, comm):
    """One rank spoils a call. All then resume, and make it again."""
    culprit, count = draw.randrange(comm.size), draw.choice([1, 1000, 200_000])
    aborts = draw.random() < 0.5 or comm.size == 1
    own, total = np.ones(count + 1), np.empty(count + 1)
    comm.Barrier()
    WORLD.Barrier()  # The abort must not catch a rank in an earlier call.
    with raises(HcclError if aborts else MismatchError, f"rank {culprit}"):
        if comm.rank == culprit and aborts:
            time.sleep(0.002)
            comm.abort()
        length = count + (comm.rank == culprit)
        comm.Allreduce(own[:length], total[:length])
    total[:] = -1
    comm.resume()
    assert (total == -1).all()
    comm.Allreduce(own, total)
    assert (total == comm.size).all()


def run_program(seed, steps, small_tags):
    draw, delays = random.Random(seed), random.Random(f"{seed} {RANK}")
    comms, in_flight = make_comms(draw, 10 if small_tags else 4), []

    def finish_all():
        delays.shuffle(in_flight)
        while in_flight:
            request, call, where = in_flight.pop()
            request.Wait() if delays.random() < 0.8 else MPI.Request.Waitall([request])
            check(call, where)

    for step in range(steps):
        comm, where = draw.choice(comms), f"seed {seed}, step {step}, rank {RANK}"
        own_draw = random.Random(draw.getrandbits(32))  # The parts of a split differ in size.
        if delays.random() < 0.05:
            time.sleep(delays.choice([0.001, 0.001, 0.01, 0.01, 0.15 * (delays.random() < 0.2)]))
        if draw.random() < 0.01:
            finish_all()
            # With few tag bits, a mismatch has a fair chance of being noticed one call late.
            cause_fault(own_draw, comm)
        call = draw_call(own_draw, comm.rank, comm.size)
        if draw.random() < 0.5:
            getattr(comm, call.method)(*call.arguments, **call.keywords)
            check(call, where)
        else:
            start = getattr(comm, f"I{call.method.lower()}")
            in_flight.append((start(*call.arguments, **call.keywords), call, where))
        if draw.random() < 0.1:
            finish_all()
    finish_all()
    for comm in comms:
        if small_tags:
            wrap_the_tags(comm)
        assert not comm.stats().handed_to_mpi
        comm.Free()


def wrap_the_tags(comm):
    """The root runs ahead, so that equal tags of different calls are in flight together.

    There are more calls than the hash in a small tag has values.
    """
    values = np.empty(1, int)
    for step in range(600):
        values[0] = step if comm.rank == 0 else -1
        comm.Bcast(values)
        assert values[0] == step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--steps", type=int, default=300, help="of each program")
    parser.add_argument("--seconds", type=float, default=0, help="go on to further seeds this long")
    parser.add_argument("--small-tags", action="store_true", help="act as if MPI_TAG_UB were 32767")
    given, began = parser.parse_args(), time.monotonic()
    if given.small_tags:
        introduce = fabric._introduce
        fabric._introduce = lambda *own: introduce(*own)._replace(tag_limit=SMALLEST_TAG_LIMIT)
    for seed in itertools.count(given.seed):
        run_program(seed, given.steps, given.small_tags)
        if WORLD.bcast(time.monotonic() - began > given.seconds):
            break
    if RANK == 0:
        print(f"seeds {given.seed} to {seed}: all passed")


main()
