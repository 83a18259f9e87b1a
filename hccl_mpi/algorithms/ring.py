"""Ring: n - 1 rounds between neighbours, in which every link carries the same load."""

from collections.abc import Iterator

from hccl_mpi.algorithms.group import Group
from hccl_mpi.algorithms.step_table import Step, StepTable
from hccl_mpi.schedule.builder import Data, Shape, shape


def _reduce_scatter_steps(me: int, size: int) -> Iterator[Step]:
    for t in range(size - 1):
        yield Step(me + 1, [me - 1 - t], me - 1, [me - 2 - t])


def _allgather_steps(me: int, size: int) -> Iterator[Step]:
    for t in range(size - 1):
        yield Step(me + 1, [me - t], me - 1, [me - 1 - t])


def _scatter_steps(me: int, size: int) -> Iterator[Step]:
    """Slices are relayed, the farthest first."""
    for number in range(size - 1, me - 1, -1):
        passed_on = [number + 1] if number + 1 < size else []
        yield Step(me + 1, passed_on, me - 1, [number] if me else [])


reduce_scatter = StepTable(_reduce_scatter_steps).reduce_scatter
allgather = StepTable(_allgather_steps).allgather
scatter = StepTable(_scatter_steps).scatter
gather = StepTable(_scatter_steps).gather


def _chain_steps(me: int, size: int) -> Iterator[Step]:
    """Each member passes all later members' slices on in one message."""
    yield Step(me + 1, [], me - 1, list(range(me, size)) if me else [])
    yield Step(me + 1, list(range(me + 1, size)), me - 1, [])


chain_scatter = StepTable(_chain_steps).scatter
chain_gather = StepTable(_chain_steps).gather


def bcast(group: Group, data: Data, like: Shape) -> Data:
    """A chain. The slice loop makes it a pipeline."""
    if group.me:
        data = group.receive(group.me - 1, like)
    if group.me + 1 < group.size:
        group.send(group.me + 1, data)
    return data


def reduce(group: Group, data: Data) -> Data:
    if group.me + 1 < group.size:
        data = group.reduce(data, group.receive(group.me + 1, shape(data)))
    if group.me:
        group.send(group.me - 1, data)
        return []
    return data


def scan(group: Group, data: Data, inclusive: bool) -> Data:
    before = group.receive(group.me - 1, shape(data)) if group.me else []
    last = group.me + 1 == group.size
    if before and (inclusive or not last):
        data = group.reduce(before, data)
    if not last:
        group.send(group.me + 1, data)
    return data if inclusive else before
