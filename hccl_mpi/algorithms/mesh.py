"""Mesh: every transfer goes straight to its last reader, all in one round.

Each sum is one pass over all contributions in rank order, so these serve strict mode.
"""

from collections.abc import Sequence

from hccl_mpi.algorithms.compose import gather_then_fold
from hccl_mpi.algorithms.group import Group
from hccl_mpi.schedule.builder import Data, Shape, shape


def alltoall(group: Group, slices: Sequence[Data], shapes: Sequence[Shape]) -> list[Data]:
    others = group.others()
    arrived = group.exchange(
        send=[(member, slices[member]) for member in others],
        receive=[(member, shapes[member]) for member in others],
    )
    wrap = group.size - 1 - group.me
    return [*arrived[wrap:], slices[group.me], *arrived[:wrap]]


def allgather(group: Group, mine: Data, shapes: Sequence[Shape]) -> list[Data]:
    return alltoall(group, [mine] * group.size, shapes)


def reduce_scatter(group: Group, slices: Sequence[Data]) -> Data:
    return group.fold(alltoall(group, slices, [shape(slices[group.me])] * group.size))


def scatter(group: Group, slices: Sequence[Data], shapes: Sequence[Shape]) -> Data:
    if group.me:
        return group.receive(0, shapes[group.me])
    group.exchange(send=[(member, slices[member]) for member in group.others()])
    return slices[0]


def gather(group: Group, mine: Data, shapes: Sequence[Shape]) -> list[Data]:
    if group.me:
        group.send(0, mine)
        return []
    return [mine, *group.exchange(receive=[(member, shapes[member]) for member in group.others()])]


def bcast(group: Group, data: Data, like: Shape) -> Data:
    return scatter(group, [data] * group.size, [like] * group.size)


reduce = gather_then_fold(gather)
allreduce = gather_then_fold(allgather)  # One-shot: everyone reads everyone's whole vector.


def scan(group: Group, data: Data, inclusive: bool) -> Data:
    sources = group.exchange(
        send=[(member, data) for member in range(group.me + 1, group.size)],
        receive=[(member, shape(data)) for member in range(group.me)],
    )
    if inclusive:
        sources.append(data)
    return group.reduce(*sources) if sources else []
