"""NHR_V1: rings along the rows and columns of a grid, about 2 (sqrt(n) - 1) rounds a phase.

Members that do not fill the grid lengthen its first rows by one each.
"""

from collections.abc import Sequence
from math import isqrt

from hccl_mpi.algorithms import compose, ring
from hccl_mpi.algorithms.group import Group, join, split, split_like
from hccl_mpi.schedule.builder import Data, Shape, shape

_ring_allreduce = compose.reduce_then_gather(ring.reduce_scatter, ring.allgather)


def grid(size: int) -> tuple[int, int]:
    """Its height and width."""
    height = max(factor for factor in range(1, isqrt(size) + 1) if size % factor == 0)
    if size // height - height < 5:
        return height, size // height
    width = isqrt(size)
    return min(size // width, width + 1), width


class _Seat:
    """A member's row and column. The extra member of row c stands at the end of column c."""

    def __init__(self, group: Group) -> None:
        height, self.width = grid(group.size)
        extras = group.size - height * self.width
        lengths = [range(self.width + (number < extras)) for number in range(height)]
        self.rows = split_like(range(group.size), lengths)
        number, self.row = next((i, row) for i, row in enumerate(self.rows) if group.me in row)
        self.extra = self.row.index(group.me) == self.width
        column = number if self.extra else self.row.index(group.me)
        self.regular_column = [row[column] for row in self.rows]
        self.column = self.regular_column + (self.rows[column][-1:] if column < extras else [])
        self.padding = len(self.column) - height


def reduce_scatter(group: Group, slices: Sequence[Data]) -> Data:
    seat = _Seat(group)
    by_row = [join(slices[member] for member in row) for row in seat.rows]
    of_row = ring.reduce_scatter(group.subgroup(seat.column), by_row + [[]] * seat.padding)
    if seat.extra:
        return group.receive(group.me - 1, shape(slices[group.me]))
    owned = split_like(of_row, [slices[member] for member in seat.row])
    last = seat.width - 1
    mine = ring.reduce_scatter(
        group.subgroup(seat.row[: seat.width]), [*owned[:last], join(owned[last:])]
    )
    length = len(slices[group.me])
    if mine[length:]:
        group.send(group.me + 1, mine[length:])
    return mine[:length]


def allgather(group: Group, mine: Data, shapes: Sequence[Shape]) -> list[Data]:
    seat = _Seat(group)
    of_row = ring.allgather(group.subgroup(seat.row), mine, [shapes[i] for i in seat.row])
    by_row = [join(shapes[member] for member in row) for row in seat.rows]
    rows = ring.allgather(
        group.subgroup(seat.column),
        [] if seat.extra else join(of_row),
        by_row + [[]] * seat.padding,
    )
    return split_like(join(rows), shapes)


def allreduce(group: Group, data: Data) -> Data:
    seat = _Seat(group)
    row = group.subgroup(seat.row)
    slices = split(data, seat.width) + [[]] * (row.size - seat.width)
    mine = ring.reduce_scatter(row, slices)
    if not seat.extra:
        mine = _ring_allreduce(group.subgroup(seat.regular_column), mine)
    return join(ring.allgather(row, mine, [shape(each) for each in slices]))
