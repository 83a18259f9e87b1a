"""Bruck's algorithms and NB, nonuniform Bruck: K rounds at doubling distances, for any n."""

from collections.abc import Iterator, Sequence
from functools import partial

from hccl_mpi.algorithms import nhr
from hccl_mpi.algorithms.group import Group, doublings, join, split_like
from hccl_mpi.algorithms.step_table import Step, StepTable
from hccl_mpi.schedule.builder import Data, Shape, shape


def _allgather_steps(me: int, size: int) -> Iterator[Step]:
    for distance in doublings(size):
        sent = [me - i for i in range(min(distance, size - distance))]
        yield Step(me + distance, sent, me - distance, [number - distance for number in sent])


allgather = StepTable(_allgather_steps).allgather
# These are NHR's mirror images.
reduce_scatter = StepTable(partial(nhr.reduce_scatter_steps, direction=1)).reduce_scatter
scatter = StepTable(partial(nhr.scatter_steps, direction=1)).scatter
gather = StepTable(partial(nhr.scatter_steps, direction=1)).gather


def alltoall(group: Group, slices: Sequence[Data], shapes: Sequence[Shape]) -> list[Data]:
    """A slice makes one hop for each set bit of its distance. All must be equally long."""
    me, size = group.me, group.size
    by_distance = [slices[(me + distance) % size] for distance in range(size)]
    for hop in doublings(size):
        moving = [distance for distance in range(size) if distance & hop]
        expected = [shapes[(me - distance) % size] for distance in moving]
        sent = join(by_distance[distance] for distance in moving)
        [arrived] = group.exchange([(me + hop, sent)], [(me - hop, join(expected))])
        for distance, data in zip(moving, split_like(arrived, expected), strict=True):
            by_distance[distance] = data
    return [by_distance[(me - member) % size] for member in range(size)]


def barrier(group: Group, token: Data) -> Data:
    """Dissemination: after each round, twice as many members are known to have come."""
    for hop in doublings(group.size):
        group.exchange([(group.me + hop, token)], [(group.me - hop, shape(token))])
    return token
