"""Recursive halving and doubling, for any n.

They need a power of two, so each surplus member first hands its data to a neighbour, and gets
its result from there at the end.
"""

from collections.abc import Iterator

from hccl_mpi.algorithms.group import Group, doublings, join, power_of_two_within, split
from hccl_mpi.algorithms.step_table import Step, StepTable, backwards
from hccl_mpi.schedule.builder import Data, shape


def _survivors(size: int) -> list[int]:
    paired = 2 * (size - power_of_two_within(size))
    return [*range(0, paired, 2), *range(paired, size)]


def _halving_steps(me: int, size: int) -> Iterator[Step]:
    survivors = _survivors(size)
    if me not in survivors:
        yield Step(to=me - 1, sent=range(size))
        yield Step(source=me - 1, received=[me])
        return
    place, starts = survivors.index(me), [*survivors, size]
    stands_in = starts[place + 1] == me + 2

    def half(of: int, width: int) -> range:
        return range(starts[of & -width], starts[(of & -width) + width])

    if stands_in:
        yield Step(source=me + 1, received=range(size))
    for width in reversed(doublings(len(survivors))):
        partner = survivors[place ^ width]
        yield Step(partner, half(place ^ width, width), partner, half(place, width))
    if stands_in:
        yield Step(to=me + 1, sent=[me + 1])


reduce_scatter = StepTable(_halving_steps).reduce_scatter
allgather = StepTable(lambda me, size: backwards(_halving_steps(me, size))).allgather


def cut(data: Data, size: int) -> list[Data]:
    """Slices for an allreduce or a reduce, in which only the survivors own one."""
    survivors = _survivors(size)
    owned = dict(zip(survivors, split(data, len(survivors)), strict=True))
    return [owned.get(member, []) for member in range(size)]


def recursive_doubling(group: Group, data: Data) -> Data:
    """An allreduce in which partners swap whole vectors: the fewest rounds of single messages."""
    me, like, survivors = group.me, shape(data), _survivors(group.size)
    if me not in survivors:
        group.send(me - 1, data)
        return group.receive(me - 1, like)
    stands_in = me + 1 < group.size and me + 1 not in survivors
    if stands_in:
        data = group.reduce(data, group.receive(me + 1, like))
    place = survivors.index(me)
    for width in doublings(len(survivors)):
        partner = survivors[place ^ width]
        [theirs] = group.exchange([(partner, data)], [(partner, like)])
        data = group.reduce(data, theirs) if me < partner else group.reduce(theirs, data)
    if stands_in:
        group.send(me + 1, data)
    return data


def scan(group: Group, data: Data, inclusive: bool) -> Data:
    """Recursive doubling: each round doubles the run of members that a partial sum covers."""
    me, like = group.me, shape(data)
    before: Data = []
    for hop in doublings(group.size):
        send = [(me + hop, data)] if me + hop < group.size else []
        arrived = join(group.exchange(send, [(me - hop, like)] if me >= hop else []))
        if arrived and not inclusive:
            before = group.reduce(arrived, before) if before else arrived
        if arrived and (inclusive or me + 2 * hop < group.size):
            data = group.reduce(arrived, data)
    return data if inclusive else before
