"""Binomial tree: n - 1 messages in all, K deep."""

from collections.abc import Iterator

from hccl_mpi.algorithms.group import Group, doublings
from hccl_mpi.algorithms.step_table import Step, StepTable
from hccl_mpi.schedule.builder import Data, Shape, shape


def _parent(me: int) -> int:
    return me & (me - 1)


def _subtree(me: int, size: int) -> range:
    return range(me, min(me + (me & -me), size) if me else size)


def _children(me: int, size: int) -> list[int]:
    """The smallest subtree first."""
    return [me + distance for distance in doublings(len(_subtree(me, size)))]


def _scatter_steps(me: int, size: int) -> Iterator[Step]:
    if me:
        yield Step(source=_parent(me), received=_subtree(me, size))
    for child in reversed(_children(me, size)):
        yield Step(to=child, sent=_subtree(child, size))


scatter = StepTable(_scatter_steps).scatter
gather = StepTable(_scatter_steps).gather


def bcast(group: Group, data: Data, like: Shape) -> Data:
    if group.me:
        data = group.receive(_parent(group.me), like)
    group.exchange(send=[(child, data) for child in reversed(_children(group.me, group.size))])
    return data


def reduce(group: Group, data: Data) -> Data:
    children = _children(group.me, group.size)
    data = group.reduce(data, *group.exchange(receive=[(child, shape(data)) for child in children]))
    if group.me:
        group.send(_parent(group.me), data)
        return []
    return data
