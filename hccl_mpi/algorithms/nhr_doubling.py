"""An allreduce for large groups: NHR along the rows of a grid, recursive doubling between them.

NHR's last rounds move next to nothing, yet each doubles the parts into which the vector is cut, and
so the plan. Swapping whole slices in their place saves half of those rounds for a few more bytes.
"""

from hccl_mpi.algorithms import nhr
from hccl_mpi.algorithms.group import Group, join, power_of_two_within, split
from hccl_mpi.algorithms.halving_doubling import recursive_doubling
from hccl_mpi.schedule.builder import Data, shape

SHORTEST_ROW = 64


def grid(size: int) -> tuple[int, int]:
    """Its height and width. Some rows have one more member, which owns no slice."""
    height = power_of_two_within(max(1, size // SHORTEST_ROW))
    return height, size // height


def allreduce(group: Group, data: Data) -> Data:
    height, width = grid(group.size)
    rows = split(range(group.size), height)
    row = group.subgroup(next(each for each in rows if group.me <= each[-1]))
    slices = split(data, width) + [[]] * (row.size - width)
    mine = nhr.reduce_scatter(row, slices)
    if row.me < width:
        mine = recursive_doubling(group.subgroup(each[row.me] for each in rows), mine)
    return join(nhr.allgather(row, mine, [shape(each) for each in slices]))
