"""NHR, nonuniform hierarchical ring: K rounds and the least bytes, for any n.

The largest messages go between neighbours.
"""

from collections.abc import Iterator

from hccl_mpi.algorithms.group import doublings
from hccl_mpi.algorithms.step_table import Step, StepTable, backwards


def reduce_scatter_steps(me: int, size: int, direction: int = -1) -> Iterator[Step]:
    for distance in doublings(size):
        hop = direction * distance
        kept = [me + 2 * hop * i for i in range((size - 1 + distance) // (2 * distance))]
        yield Step(me + hop, [number + hop for number in kept], me - hop, kept)


def scatter_steps(me: int, size: int, direction: int = -1) -> Iterator[Step]:
    place = direction * me % size
    for distance in doublings(size):
        hop = direction * distance
        if place < distance and place + distance < size:
            below = range(place + distance, size, 2 * distance)
            yield Step(to=me + hop, sent=[direction * number for number in below])
        elif distance <= place < 2 * distance:
            below = range(place, size, 2 * distance)
            yield Step(source=me - hop, received=[direction * number for number in below])


reduce_scatter = StepTable(reduce_scatter_steps).reduce_scatter
allgather = StepTable(lambda me, size: backwards(reduce_scatter_steps(me, size))).allgather
scatter = StepTable(scatter_steps).scatter
gather = StepTable(scatter_steps).gather
