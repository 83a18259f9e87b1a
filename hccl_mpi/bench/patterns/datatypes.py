"""Collectives on data with gaps: strides, padded structs and index lists."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util.dtlib import from_numpy_dtype

from hccl_mpi.bench.inputs import Array
from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, blank, values

PARTICLE = np.dtype([("kind", "i1"), ("position", "f8", 3), ("id", "i4")], align=True)
ATOM_WIDTHS = (3, 3, 1, 1)  # Doubles in the arrays of position, velocity, charge and tag.


def vector(place: Position, count: int) -> Snippet:
    matrix = values(place.rank, (count, 2))
    column = [matrix, 1, place.commit(MPI.DOUBLE.Create_vector(count, 1, 2))]
    sent, received = ([], [matrix]) if place.rank else ([matrix], [])
    return Snippet(lambda comm: comm.Bcast(column), count * 8, sent, received)


def padded_structs(place: Position, count: int) -> Snippet:
    counts = [count + rank % 3 * count // 4 for rank in range(place.size)]
    own, everyones = np.zeros(counts[place.rank], PARTICLE), blank(sum(counts), PARTICLE)
    for name in PARTICLE.names or ():
        own[name] = values(place.rank, own[name].shape, own[name].dtype)
    struct = place.commit(from_numpy_dtype(PARTICLE))
    send, receive = [own, struct], [everyones, counts, struct]
    return Snippet(
        lambda comm: comm.Allgatherv(send, receive), everyones.nbytes, [own], [everyones]
    )


def lammps(place: Position, count: int) -> Snippet:
    """Listed atoms leave from several arrays for the ranks on both sides, and arrive packed."""
    atoms, width = 8 * count, sum(ATOM_WIDTHS)
    arrays, arrived = values(place.rank, atoms * width), blank((2, count * width))
    starts = [8 * atoms * sum(ATOM_WIDTHS[:index]) for index in range(len(ATOM_WIDTHS))]
    order = np.random.default_rng(place.rank).permutation(atoms)
    peers = {(place.rank + offset) % place.size for offset in (-1, 1)}
    sent, taken, offsets = ([0] * place.size for _ in range(3))
    types = [MPI.DOUBLE] * place.size
    for index, peer in enumerate(sorted(peers)):
        leaving = np.sort(order[index * count : (index + 1) * count])
        lists = [
            place.keep(MPI.DOUBLE.Create_indexed_block(each, (leaving * each).tolist()))
            for each in ATOM_WIDTHS
        ]
        types[peer] = place.commit(MPI.Datatype.Create_struct([1] * len(lists), starts, lists))
        sent[peer], taken[peer], offsets[peer] = 1, count * width, index * arrived[0].nbytes
    send = [arrays, (sent, [0] * place.size), types]
    receive = [arrived, (taken, offsets), [MPI.DOUBLE] * place.size]
    nbytes = len(peers) * arrived[0].nbytes
    return Snippet(lambda comm: comm.Alltoallw(send, receive), nbytes, [arrays], [arrived])


def specfem3d(place: Position, count: int) -> Snippet:
    """Rank 0 collects single floats at the listed points of every rank's mesh."""
    mesh = values(place.rank, 8 * count, np.float32)
    points = np.sort(np.random.default_rng(place.rank).choice(len(mesh), count, replace=False))
    send = [mesh, 1, place.commit(MPI.FLOAT.Create_indexed_block(1, points.tolist()))]
    surface = blank((place.size, count), np.float32)
    receive = None if place.rank else surface
    return Snippet(lambda comm: comm.Gather(send, receive), surface.nbytes, [mesh], [surface])


def _first_use(place: Position, data: Array, create: Callable[[], MPI.Datatype]) -> Snippet:
    def step(comm: Any) -> None:
        datatype = create().Commit()
        comm.Bcast([data, 1, datatype])
        datatype.Free()

    sent, received = ([], [data]) if place.rank else ([data], [])
    return Snippet(step, data.nbytes, sent, received)


def new_struct(place: Position, _: int) -> Snippet:
    data = values(place.rank, (10_000, 16))
    parts = [place.keep(MPI.DOUBLE.Create_vector(2 + i % 3, 1, 2 + i % 2)) for i in range(10_000)]
    ones, starts = [1] * len(parts), list(range(0, data.nbytes, data[0].nbytes))
    return _first_use(place, data, lambda: MPI.Datatype.Create_struct(ones, starts, parts))


def new_indexed(place: Position, _: int) -> Snippet:
    data, random = values(place.rank, (1_000_000, 4)), np.random.default_rng(0)
    lengths = random.integers(1, 3, len(data)).tolist()
    starts = (np.arange(0, data.size, 4) + random.integers(0, 2, len(data))).tolist()
    return _first_use(place, data, lambda: MPI.DOUBLE.Create_indexed(lengths, starts))


PATTERNS = (
    Pattern("Bcast", "vector type", vector, (64, 65536)),
    Pattern("Allgatherv", "padded structs", padded_structs, (8, 8192)),
    Pattern("Alltoallw", "LAMMPS atoms", lammps, (16, 4096)),
    Pattern("Gather", "SPECFEM3D mesh", specfem3d, (128, 32768)),
    Pattern("Bcast", "new struct type", new_struct),
    Pattern("Bcast", "new indexed type", new_indexed),
)
