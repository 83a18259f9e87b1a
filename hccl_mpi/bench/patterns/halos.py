"""Neighbourhood collectives on Cartesian grids.

NumPy gives the expected results: some MPI libraries swap the two blocks of a periodic dimension
of size 1 or 2. A sender's block s must become the receiver's block s ^ 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util.dtlib import from_numpy_dtype
from numpy.typing import DTypeLike

from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, blank, values


class _Grid:
    def __init__(self, place: Position, ndim: int, periodic: bool) -> None:
        self._place, self._periodic = place, periodic
        self._dims = MPI.Compute_dims(place.size, ndim)

    def setup(self, comm: Any) -> tuple[Any]:
        periods = [self._periodic] * len(self._dims)
        return (self._place.keep(comm.Create_cart(self._dims, periods, reorder=False)),)

    def neighbor(self, block: int) -> int | None:
        axis, at = block // 2, list(np.unravel_index(self._place.rank, self._dims))
        at[axis] += 1 if block % 2 else -1
        if not (self._periodic or 0 <= at[axis] < self._dims[axis]):
            return None
        return int(np.ravel_multi_index(at, self._dims, mode="wrap"))


def blocks(place: Position, nbytes: int) -> Snippet:
    grid, shape = _Grid(place, 2, periodic=True), (4, nbytes // 8)
    send, receive = values(place.rank, shape), blank(shape)
    expected = np.array([values(grid.neighbor(s) or 0, shape)[s ^ 1] for s in range(4)])
    program = Snippet(lambda comm: comm.Neighbor_alltoall(send, receive), nbytes, [send], [receive])
    return replace(program, expected=[expected], setup=grid.setup)


def _faces(
    place: Position,
    shape: Sequence[int],
    dtype: DTypeLike,
    axes: Sequence[int],
    depth: int,
    periodic: bool,
) -> Snippet:
    """Fills the ghost layers on both sides of these axes, within one array and without corners."""
    grid, own = _Grid(place, len(axes), periodic), values(place.rank, shape, dtype)

    def layers(*spans: slice) -> list[tuple[slice, ...]]:
        inner = [slice(depth, -depth) if a in axes else slice(None) for a in range(len(shape))]
        return [(*inner[:axis], span, *inner[axis + 1 :]) for axis in axes for span in spans]

    edges = layers(slice(depth, 2 * depth), slice(-2 * depth, -depth))
    ghosts = layers(slice(depth), slice(-depth, None))
    expected = own.copy()
    for block, ghost in enumerate(ghosts):
        if (neighbor := grid.neighbor(block)) is not None:
            expected[ghost] = values(neighbor, shape, dtype)[edges[block ^ 1]]
    base, one_each = place.keep(from_numpy_dtype(dtype)), ([1] * len(edges), [0] * len(edges))
    send, receive = (
        [own, one_each, [place.box(base, shape, part) for part in parts]]
        for parts in (edges, ghosts)
    )
    return Snippet(
        lambda comm: comm.Neighbor_alltoallw(send, receive),
        sum(own[edge].nbytes for edge in edges),
        sent=[own],
        received=[own],
        expected=[expected],
        setup=grid.setup,
    )


def nas_mg(place: Position, n: int) -> Snippet:
    """The six faces of a cube of doubles. Two of them consist of single elements."""
    return _faces(place, (n + 2,) * 3, np.float64, (0, 1, 2), depth=1, periodic=True)


def milc(place: Position, n: int) -> Snippet:
    """The t and z faces of a 4-D lattice of colour vectors, with even and odd sites apart."""
    shape = 2, n + 2, n + 2, n * n // 2, 3
    return _faces(place, shape, np.complex64, (1, 2), depth=1, periodic=True)


def wrf(place: Position, n: int) -> Snippet:
    """Four fields of floats in (j, k, i) order, with halos three deep and open boundaries."""
    return _faces(place, (4, n + 6, n // 2, n + 6), np.float32, (1, 3), depth=3, periodic=False)


PATTERNS = (
    Pattern("Neighbor_alltoall", "2-D torus", blocks, (64, 256 << 10)),
    Pattern("Neighbor_alltoallw", "NAS MG faces", nas_mg, (8, 96)),
    Pattern("Neighbor_alltoallw", "MILC faces", milc, (4, 16)),
    Pattern("Neighbor_alltoallw", "WRF halos", wrf, (8, 64), fewest_ranks=2),
)
