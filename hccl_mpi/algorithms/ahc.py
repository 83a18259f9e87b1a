"""AHC, asymmetric hierarchical concatenation: hosts of unequal size, with no rank idle.

Each host shares a block evenly among its own ranks. Cut at the boundaries of every host, each
piece has one owner on each host, and that *team* handles it between the hosts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from hccl_mpi.algorithms import compose, mesh
from hccl_mpi.algorithms.group import Group, join, split, split_like
from hccl_mpi.algorithms.tiered import Blocks
from hccl_mpi.schedule.builder import Data, ScheduleBuilder, Shape, Value, shape


def teams(hosts: Sequence[Sequence[int]], length: int) -> list[tuple[range, list[int]]]:
    """Each piece of so many chunks, and its owners when every host shares them as `split` does."""
    sizes = set(map(len, hosts))
    cuts = sorted({length * index // size for size in sizes for index in range(size + 1)})
    return [
        (range(start, stop), [host[(stop * len(host) - 1) // length] for host in hosts])
        for start, stop in pairwise(cuts)
    ]


@dataclass(frozen=True)
class Ahc:
    hosts: Sequence[Sequence[int]]
    inner: tuple[compose.ReduceScatter, compose.Allgather]
    across: tuple[compose.ReduceScatter, compose.Allgather]

    def allreduce(self, local: Group, data: Data) -> Data:
        slices = split(data, local.size)
        mine = _by_chunk(self.inner[0](local, slices))
        run = compose.reduce_then_gather(*self.across)
        mine = self._in_teams(
            local.schedule, shape(data), lambda team, piece: run(team, [mine[c] for c in piece])
        )
        shapes = [shape(each) for each in slices]
        return join(self.inner[1](local, [mine[chunk] for chunk in shapes[local.me]], shapes))

    def reduce_scatter(self, local: Group, held: Blocks) -> Data:
        schedule = local.schedule
        inputs = _by_chunk(join(held.values()))
        shares = split(range(schedule.parts), local.size)
        slices = [[inputs[c] for c in _chunks(schedule, list(held), share)] for share in shares]
        mine = _by_chunk(self.inner[0](local, slices))

        def across(team: Group, parts: Sequence[int]) -> Data:
            by_host = [[mine[c] for c in _chunks(schedule, host, parts)] for host in self.hosts]
            return self.across[0](team, by_host)

        done = self._in_teams(schedule, range(schedule.parts), across)
        slices = [
            [done[c] for c in _chunks(schedule, [to], shares[local.me])] for to in local.ranks
        ]
        shapes = [_chunks(schedule, [schedule.rank], share) for share in shares]
        return join(mesh.alltoall(local, slices, shapes))

    def allgather(self, local: Group, block: Data) -> Blocks:
        schedule, everyone = local.schedule, range(local.schedule.size)
        shares = split(range(schedule.parts), local.size)
        shapes = [_chunks(schedule, [rank], shares[local.me]) for rank in local.ranks]
        mine = _by_chunk(join(mesh.alltoall(local, split_like(block, shares), shapes)))

        def across(team: Group, parts: Sequence[int]) -> Data:
            by_host = [_chunks(schedule, host, parts) for host in self.hosts]
            return join(self.across[1](team, [mine[c] for c in by_host[team.me]], by_host))

        done = self._in_teams(schedule, range(schedule.parts), across)
        shapes = [_chunks(schedule, everyone, share) for share in shares]
        arrived = self.inner[1](local, [done[c] for c in shapes[local.me]], shapes)
        done = _by_chunk(join(arrived) + block)
        return {rank: [done[c] for c in schedule.chunks(rank)] for rank in everyone}

    def _in_teams(
        self, schedule: ScheduleBuilder, whole: Shape, run: Callable[[Group, Sequence[int]], Data]
    ) -> dict[int, Value]:
        branches = [
            partial(run, Group(schedule, ranks), [whole[i] for i in piece])
            for piece, ranks in teams(self.hosts, len(whole))
            if schedule.rank in ranks
        ]
        return _by_chunk(join(schedule.together(*branches)))


def _by_chunk(data: Data) -> dict[int, Value]:
    return {value.chunk: value for value in data}


def _chunks(schedule: ScheduleBuilder, blocks: Sequence[int], parts: Sequence[int]) -> list[int]:
    return [block * schedule.parts + part for block in blocks for part in parts]
