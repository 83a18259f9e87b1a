"""Runs algorithms that are a table of steps, each with one peer to send to and one to hear."""

from collections.abc import Callable, Iterable, Sequence

from hccl_mpi.algorithms.group import Group, join, split_like
from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.builder import Data, Shape, shape


class Step(NamedTuple):
    """Members and slices are numbered modulo the group's size."""

    to: int = 0
    sent: Sequence[int] = ()
    source: int = 0
    received: Sequence[int] = ()


def backwards(steps: Iterable[Step]) -> list[Step]:
    """Time reversed: a reduce-scatter becomes an allgather, and a scatter a gather."""
    return [Step(step.source, step.received, step.to, step.sent) for step in steps][::-1]


class StepTable(NamedTuple):
    """Gives the steps of member `me` of `size` the meaning of one operation or another."""

    steps: Callable[[int, int], Iterable[Step]]

    def reduce_scatter(self, group: Group, slices: Sequence[Data]) -> Data:
        held = dict(enumerate(slices))
        _hand_on(group, held, [shape(data) for data in slices], self.steps(group.me, group.size))
        return held[group.me]

    def scatter(self, group: Group, slices: Sequence[Data], shapes: Sequence[Shape]) -> Data:
        held = dict(enumerate(slices))
        _hand_on(group, held, shapes, self.steps(group.me, group.size))
        return held[group.me]

    def gather(self, group: Group, mine: Data, shapes: Sequence[Shape]) -> list[Data]:
        """Runs the steps of a scatter backwards."""
        held = {group.me: mine}
        _hand_on(group, held, shapes, backwards(self.steps(group.me, group.size)))
        return [held[member] for member in range(group.size)] if group.me == 0 else []

    def allgather(self, group: Group, mine: Data, shapes: Sequence[Shape]) -> list[Data]:
        held = {group.me: mine}
        for step in self.steps(group.me, group.size):
            for number, data in _swap(group, step, held.__getitem__, shapes):
                held.setdefault(number, data)
        return [held[member] for member in range(group.size)]


def _hand_on(
    group: Group, held: dict[int, Data], shapes: Sequence[Shape], steps: Iterable[Step]
) -> None:
    """A slice that is sent is given up; one that arrives is added to any that is held."""
    for step in steps:
        for number, data in _swap(group, step, held.pop, shapes):
            held[number] = group.reduce(held[number], data) if number in held else data


def _swap(
    group: Group, step: Step, take: Callable[[int], Data], shapes: Sequence[Shape]
) -> Iterable[tuple[int, Data]]:
    # In rising order, slices that are neighbours in memory stay so in the message.
    sent = sorted(number % group.size for number in step.sent)
    received = sorted(number % group.size for number in step.received)
    expected = [shapes[number] for number in received]
    arrived = group.exchange(
        send=[(step.to, join(map(take, sent)))] if sent else [],
        receive=[(step.source, join(expected))] if received else [],
    )
    return zip(received, split_like(join(arrived), expected), strict=True)
