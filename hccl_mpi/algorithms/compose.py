"""The operations that algorithms implement, and how larger ones are made of smaller ones.

A member that has no input or no result passes or gets an empty list.
"""

from collections.abc import Callable, Sequence

from hccl_mpi.algorithms.group import Group, join, split
from hccl_mpi.schedule.builder import Data, Shape, shape

ReduceScatter = Callable[[Group, Sequence[Data]], Data]
Gather = Callable[[Group, Data, Sequence[Shape]], list[Data]]
Allgather = Gather
Scatter = Callable[[Group, Sequence[Data], Sequence[Shape]], Data]
Alltoall = Callable[[Group, Sequence[Data], Sequence[Shape]], list[Data]]
Reduce = Callable[[Group, Data], Data]
Allreduce = Reduce
Barrier = Reduce
Bcast = Callable[[Group, Data, Shape], Data]
Scan = Callable[[Group, Data, bool], Data]


def reduce_then_gather(
    reduce_scatter: ReduceScatter, gather: Gather, cut: Callable[[Data, int], list[Data]] = split
) -> Reduce:
    """A reduce or, given an allgather, an allreduce."""

    def run(group: Group, data: Data) -> Data:
        slices = cut(data, group.size)
        return join(gather(group, reduce_scatter(group, slices), [shape(s) for s in slices]))

    return run


def gather_then_fold(gather: Gather) -> Reduce:
    """Moves whole vectors unreduced, so that the sum is one pass in rank order."""

    def run(group: Group, data: Data) -> Data:
        copies = gather(group, data, [shape(data)] * group.size)
        return group.fold(copies) if copies else []

    return run


def reduce_then_bcast(reduce: Reduce, bcast: Bcast) -> Allreduce:
    return lambda group, data: bcast(group, reduce(group, data), shape(data))


def scatter_then_allgather(scatter: Scatter, allgather: Allgather) -> Bcast:
    """The root keeps no slice and sits out the allgather, so it sends the vector just once."""

    def run(group: Group, data: Data, like: Shape) -> Data:
        shapes = split(like, group.size - 1)
        if group.me == 0:
            scatter(group, [[], *split(data, group.size - 1)], [[], *shapes])
            return data
        mine = scatter(group, [], [[], *shapes])
        return join(allgather(group.subgroup(range(1, group.size)), mine, shapes))

    return run


def signal(allreduce: Allreduce) -> Barrier:
    """An allreduce of nothing. Its sums are left out, since no one reads them."""

    def run(group: Group, token: Data) -> Data:
        silent = Group(group.schedule, group.ranks)
        silent.reduce = lambda *sources: token
        allreduce(silent, token)
        return token

    return run
