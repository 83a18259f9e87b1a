"""Pipeline: a ring between hosts whose every step is shared inside the host during the next.

The group is all ranks. Only the first `width` ranks of each host have a slice.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hccl_mpi.algorithms.group import Group
from hccl_mpi.schedule.builder import Data, Shape, shape


@dataclass(frozen=True)
class Pipeline:
    hosts: Sequence[Sequence[int]]
    width: int

    def reduce_scatter(self, group: Group, slices: Sequence[Data]) -> Data:
        mates, position, ring = self._seat(group.me)
        partial: Data = []
        for target in reversed(ring):
            send = [(mates[i], slices[target[i]]) for i in range(self.width) if i != position]
            if position >= self.width:
                group.exchange(send)
                continue
            mine = slices[target[position]]
            sources = [rank for rank in mates if rank != group.me]
            if target is not ring[-1]:
                send.append((ring[1][position], partial))
                sources.append(ring[-1][position])
            arrived = group.exchange(send, [(rank, shape(mine)) for rank in sources])
            partial = group.reduce(mine, *arrived)
        return partial

    def allgather(self, group: Group, mine: Data, shapes: Sequence[Shape]) -> list[Data]:
        mates, position, ring = self._seat(group.me)
        held = {group.me: mine}
        for back in range(len(ring)):
            origin = ring[-back]
            owners = [(mates[i], origin[i]) for i in range(self.width) if i != position]
            send = []
            if position < self.width:
                data = held[origin[position]]
                send = [(rank, data) for rank in mates if rank != group.me]
                if back + 1 < len(ring):
                    send.append((ring[1][position], data))
                    owners.append((ring[-1][position], ring[-back - 1][position]))
            arrived = group.exchange(send, [(source, shapes[owner]) for source, owner in owners])
            held.update(zip((owner for _, owner in owners), arrived, strict=True))
        return [held.get(rank, []) for rank in range(group.size)]

    def _seat(self, rank: int) -> tuple[Sequence[int], int, list[Sequence[int]]]:
        """The rank's host, its position there, and all hosts from that one on."""
        number = next(number for number, host in enumerate(self.hosts) if rank in host)
        mates = self.hosts[number]
        return mates, mates.index(rank), [*self.hosts[number:], *self.hosts[:number]]
