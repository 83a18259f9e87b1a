"""Collectives over a hierarchy, made of one algorithm for each level.

At each level below the top, some members of a group are *carriers*: they alone go on to the next
level, each with its share of the data. So a byte crosses a level no more often than it must,
however the groups differ in size.

Each function takes the tiers that this rank reaches, and the algorithms of all levels.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hccl_mpi.algorithms import compose, mesh
from hccl_mpi.algorithms.group import Group, join, split
from hccl_mpi.schedule.builder import Data, ScheduleBuilder, Shape, shape

Blocks = dict[int, Data]
Numbers = Callable[[int], Sequence[int]]


class Tier(NamedTuple):
    """This rank's group at one level. The functions take a member and give block numbers."""

    group: Group
    carriers: Sequence[int]  # For each member, the one that speaks for it at the next level.
    holds: Numbers = lambda _: ()  # Those of the ranks that it speaks for at this level.
    covers: Numbers = lambda _: ()  # Those that it has when the upper levels are done.

    def riders(self) -> list[int]:
        """The other members whose carrier this rank is."""
        return [other for other in self.group.others() if self.carriers[other] == self.group.me]

    def cut(self, data: Data) -> list[Data]:
        """Even slices for the carriers, and empty ones for the rest."""
        shares = iter(split(data, len(set(self.carriers))))
        return [next(shares) if m == carrier else [] for m, carrier in enumerate(self.carriers)]

    def everyones(self, blocks: Numbers) -> list[Sequence[int]]:
        return [blocks(member) for member in range(self.group.size)]


def chunks_of(schedule: ScheduleBuilder, blocks: Sequence[int]) -> Shape:
    return blocks if schedule.parts == 1 else join(map(schedule.chunks, blocks))


def _take(held: Blocks, blocks: Iterable[int]) -> Data:
    return join(map(held.__getitem__, blocks))


def _by_block(schedule: ScheduleBuilder, blocks: Sequence[int], data: Data) -> Blocks:
    parts = schedule.parts
    return {block: data[i * parts : (i + 1) * parts] for i, block in enumerate(blocks)}


def allreduce(
    tiers: Sequence[Tier],
    inner: Sequence[tuple[compose.ReduceScatter, compose.Allgather]],
    top: compose.Allreduce | None,
    data: Data,
) -> Data:
    """Reduce-scatters on the way up, and allgathers on the way down."""
    if not inner:
        return top(tiers[0].group, data) if top else data
    (reduce_scatter, allgather), group = inner[0], tiers[0].group
    slices = tiers[0].cut(data)
    mine = reduce_scatter(group, slices)
    if tiers[1:]:
        mine = allreduce(tiers[1:], inner[1:], top, mine)
    return join(allgather(group, mine, [shape(each) for each in slices]))


def allgather(tiers: Sequence[Tier], runs: Sequence[compose.Allgather], mine: Data) -> Blocks:
    schedule = tiers[0].group.schedule
    held = {schedule.rank: mine}
    for tier in tiers:
        group, riders = tier.group, tier.riders()
        if tier.carriers[group.me] != group.me:
            group.send(tier.carriers[group.me], _take(held, tier.holds(group.me)))
        arrived = group.exchange(receive=[(m, chunks_of(schedule, tier.holds(m))) for m in riders])
        held |= _by_block(schedule, join(map(tier.holds, riders)), join(arrived))
    for tier, run in reversed(list(zip(tiers, runs, strict=False))):
        covered = tier.everyones(tier.covers)
        shapes = [chunks_of(schedule, blocks) for blocks in covered]
        arrived = run(tier.group, _take(held, covered[tier.group.me]), shapes)
        held = _by_block(schedule, join(covered), join(arrived)) | held
    return held


def reduce_scatter(
    tiers: Sequence[Tier], runs: Sequence[compose.ReduceScatter], held: Blocks
) -> Data:
    schedule = tiers[0].group.schedule
    for tier, run in zip(tiers, runs, strict=False):
        covered = tier.everyones(tier.covers)
        mine = run(tier.group, [_take(held, blocks) for blocks in covered])
        held = _by_block(schedule, covered[tier.group.me], mine)
    for tier in reversed(tiers):
        group, blocks = tier.group, tier.holds(tier.group.me)
        if tier.carriers[group.me] != group.me:
            arrived = group.receive(tier.carriers[group.me], chunks_of(schedule, blocks))
            held = _by_block(schedule, blocks, arrived)
        group.exchange(send=[(m, _take(held, tier.holds(m))) for m in tier.riders()])
    return held[schedule.rank]


def alltoall(
    tiers: Sequence[Tier],
    runs: Sequence[compose.Alltoall],
    hosts: Sequence[Sequence[int]],
    held: Blocks,
) -> Blocks:
    """Over two levels. Carriers collect their host's blocks by destination and swap them."""
    local, schedule = tiers[0], tiers[0].group.schedule
    group, covered = local.group, local.everyones(local.covers)
    targets = covered[group.me]
    arrived = runs[0](
        group,
        [_take(held, blocks) for blocks in covered],
        [chunks_of(schedule, [rank] * len(targets)) for rank in group.ranks],
    )
    if not tiers[1:]:
        sources = range(schedule.size)
        mine = group.receive(local.carriers[group.me], chunks_of(schedule, sources))
        return _by_block(schedule, sources, mine)
    by_source = [_by_block(schedule, targets, data) for data in arrived]
    across = tiers[1]
    served = across.holds(across.group.me)
    arrived = runs[1](
        across.group,
        [join(_take(each, to) for each in by_source) for to in across.everyones(across.holds)],
        [chunks_of(schedule, [rank for rank in host for _ in served]) for host in hosts],
    )
    pairs = [(source, target) for host in hosts for source in host for target in served]
    by_pair = dict(zip(pairs, split(join(arrived), len(pairs)), strict=True))
    everything = {to: [by_pair[source, to] for source in range(schedule.size)] for to in served}
    group.exchange(send=[(m, join(everything[group.ranks[m]])) for m in local.riders()])
    return dict(enumerate(everything[schedule.rank]))


# In the rest, member 0 is the only carrier of each group, and at the top it is the root.


def barrier(
    tiers: Sequence[Tier],
    inner: Sequence[tuple[compose.Barrier, compose.Bcast]],
    top: compose.Barrier,
    token: Data,
) -> Data:
    arrivals = [*(arrive for arrive, _ in inner), top]
    for tier, arrive in zip(tiers, arrivals, strict=False):
        arrive(tier.group, token)
    bcast(tiers, [leave for _, leave in inner], token, shape(token))
    return token


def bcast(tiers: Sequence[Tier], runs: Sequence[compose.Bcast], data: Data, like: Shape) -> Data:
    for tier, run in reversed(list(zip(tiers, runs, strict=False))):
        data = run(tier.group, data, like)
    return data


def reduce(tiers: Sequence[Tier], runs: Sequence[compose.Reduce], data: Data) -> Data:
    for tier, run in zip(tiers, runs, strict=False):
        data = run(tier.group, data)
    return data


def scatter(tiers: Sequence[Tier], runs: Sequence[compose.Scatter], held: Blocks) -> Data:
    schedule = tiers[0].group.schedule
    for tier, run in reversed(list(zip(tiers, runs, strict=False))):
        group, wanted = tier.group, tier.everyones(tier.holds)
        slices = [] if group.me else [_take(held, blocks) for blocks in wanted]
        mine = run(group, slices, [chunks_of(schedule, blocks) for blocks in wanted])
        held = _by_block(schedule, wanted[group.me], mine)
    return held[schedule.rank]


def gather(tiers: Sequence[Tier], runs: Sequence[compose.Gather], mine: Data) -> Blocks:
    schedule = tiers[0].group.schedule
    held = {schedule.rank: mine}
    for tier, run in zip(tiers, runs, strict=False):
        group, offered = tier.group, tier.everyones(tier.holds)
        shapes = [chunks_of(schedule, blocks) for blocks in offered]
        arrived = run(group, _take(held, offered[group.me]), shapes)
        held = _by_block(schedule, join(offered), join(arrived)) if arrived else {}
    return held


def scan(
    neighbours: Group,
    lasts: Sequence[int],
    runs: Sequence[compose.Scan],
    data: Data,
    inclusive: bool,
) -> Data:
    """`neighbours` is a run of consecutive ranks on one host; `lasts` ends each such run."""
    before = runs[0](neighbours, data, False)
    earlier: Data = []
    if neighbours.me == neighbours.size - 1:
        total = neighbours.reduce(before, data) if before else data
        earlier = runs[1](Group(neighbours.schedule, lasts), total, False)
    if neighbours.ranks[0]:
        earlier = mesh.bcast(
            neighbours.subgroup(range(-1, neighbours.size - 1)), earlier, shape(data)
        )
    sources = [source for source in (earlier, before, data if inclusive else []) if source]
    return neighbours.reduce(*sources) if sources else []
