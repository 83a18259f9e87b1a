"""Sums in rank order over several hosts, with one vector on each link.

A *run* is consecutive ranks of one host. Its first `width` ranks each collect one slice of all its
contributions, add them to the running total of the run before, and pass that on.
"""

from collections.abc import Sequence

from hccl_mpi.algorithms import mesh, ring
from hccl_mpi.algorithms.group import Group, join, split
from hccl_mpi.schedule.builder import Data, ScheduleBuilder, Shape, shape


class Chain:
    def __init__(
        self, schedule: ScheduleBuilder, runs: Sequence[Sequence[int]], width: int
    ) -> None:
        self.schedule, self.runs, self.width = schedule, runs, width
        self.local = Group(schedule, next(run for run in runs if schedule.rank <= run[-1]))

    def allreduce(self, data: Data) -> Data:
        slices = self._cut(data)
        mine, shapes = self._total(slices), [shape(each) for each in slices]
        if self.local.me < self.width:
            links = self._links()
            from_the_last = links.subgroup(range(-1, links.size - 1))
            mine = ring.bcast(from_the_last, mine, shapes[self.local.me])
        return join(mesh.allgather(self.local, mine, shapes))

    def reduce_to(self, data: Data, targets: Sequence[int]) -> Data:
        """Chunk i of the total goes to rank `targets[i]`."""
        mine, rank = self._total(self._cut(data)), self.schedule.rank
        owners = dict(zip(self.runs[-1], split(range(len(data)), self.width), strict=False))
        totals = dict(zip(owners[rank], mine, strict=True)) if mine else {}
        wanted = {
            owner: [i for i in indices if targets[i] == rank]
            for owner, indices in owners.items()
            if owner != rank
        }
        sent: dict[int, Data] = {}
        for index, total in totals.items():
            sent.setdefault(targets[index], []).append(total)
        sent.pop(rank, None)
        receives = [(owner, shape(data[i] for i in each)) for owner, each in wanted.items()]
        arrived = self.schedule.exchange(sent.items(), receives)
        totals.update(zip(join(wanted.values()), join(arrived), strict=True))
        return [totals[index] for index, target in enumerate(targets) if target == rank]

    def _cut(self, data: Data) -> list[Data]:
        return split(data, self.width) + [[]] * (self.local.size - self.width)

    def _links(self) -> Group:
        return Group(self.schedule, [run[self.local.me] for run in self.runs])

    def _total(self, slices: Sequence[Data]) -> Data:
        """Empty except in the last run."""
        like: Shape = shape(slices[self.local.me])
        copies = mesh.alltoall(self.local, slices, [like] * self.local.size)
        if self.local.me >= self.width:
            return []
        links = self._links()
        before = [links.receive(links.me - 1, like)] if links.me else []
        total = links.reduce(*before, *copies)
        if links.me == links.size - 1:
            return total
        links.send(links.me + 1, total)
        return []
