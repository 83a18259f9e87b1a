"""The executor `hierarchical`: one algorithm inside hosts, one between them, one between pods.
`nested` is the same, with further tiers inside each host.

Slices in flight are at different levels, so the levels overlap.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby
from math import lcm, prod
from typing import Any, NamedTuple

from hccl_mpi.algorithms import catalog, compose, mesh, tiered, tree
from hccl_mpi.algorithms.catalog import Algorithm, Cost
from hccl_mpi.algorithms.group import Group
from hccl_mpi.executors import cost, flat, hccl_names
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.registry import Pins, Recipe, multiple
from hccl_mpi.executors.tiers import Hierarchy, hierarchy_of
from hccl_mpi.executors.wiring import is_wired
from hccl_mpi.native import lib
from hccl_mpi.rules import LARGE_CALL
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import (
    ALLGATHERS,
    REDUCE_SCATTERS,
    ROOTED,
    SINGLE_BLOCK,
    Collective,
)
from hccl_mpi.topology import Topology

_C = Collective
_WIDE = (_C.ALLREDUCE, _C.ALLTOALL, *ALLGATHERS, *REDUCE_SCATTERS)
# Blocks that go to one rank each cross no level more often when they go there directly.
_DEALT = (_C.SCATTER, _C.GATHER, _C.ALLTOALL)
# They pass blocks through every host on the way, and the cost model sees only the busiest link.
_RELAYS = ("ring", "chain")
# A lone leader sums every block of every rank on its host, and its plan names each one.
MOST_LEADER_BLOCKS = 1 << 14
# A top level that sends up to this many times the least still wastes no bytes to speak of.
MOST_EXTRA_VOLUME = 1.1

# Below the top, Allreduce and Barrier pass each level twice: on the way up and on the way down.
UP_AND_DOWN: dict[str, Algorithm[Any]] = {
    name: Algorithm(name, (up.run, catalog.ALLGATHER[name].run), catalog.twice(up.cost), up.parts)
    for name, up in catalog.REDUCE_SCATTER.items()
}
_ARRIVE_AND_LEAVE: dict[str, Algorithm[Any]] = {
    name: Algorithm(name, (compose.signal(up), down), catalog.BARRIER[like].cost)
    for name, like, up, down in (
        ("mesh", "star", mesh.reduce, mesh.bcast),
        ("tree", "tree", tree.reduce, tree.bcast),
    )
}


class Level(NamedTuple):
    """One algorithm at one level."""

    algorithm: Algorithm[Any]
    stage: Stage
    parts: int
    scratch: float  # In vectors.


def recipes(call: Call, pins: Pins, hierarchies: Sequence[Hierarchy] | None = None) -> list[Recipe]:
    """For each hierarchy and each algorithm at its top, with the best ones below."""
    found = []
    for each in hierarchies or _hierarchies(call, pins, nested=False):
        options = [_options(call, each, tier, pins) for tier in range(each.depth)]
        if all(options):
            inner = [min(tier, key=partial(_rough_seconds, call)) for tier in options[:-1]]
            least = min(top.stage.cost.volume for top in options[-1])
            for top in options[-1]:
                # A Reduce in parts sends the sums on to the root, past the busiest link's volume.
                resends = call.collective is _C.REDUCE and top.parts > 1
                sends_more = top.stage.cost.volume > MOST_EXTRA_VOLUME * least or resends
                is_wasteful = call.nbytes >= LARGE_CALL and sends_more
                follows = each.follows_levels and not is_wasteful and call.collective not in _DEALT
                found.append(_recipe(call, each, [*inner, top])._replace(follows_levels=follows))
    return found


def nested_recipes(call: Call, pins: Pins) -> list[Recipe]:
    return recipes(call, pins, list(_hierarchies(call, pins, nested=True)))


def allowed(call: Call, table: Mapping[str, Algorithm[Any]], level: int, pins: Pins) -> list[str]:
    if level in pins:
        return hccl_names.family(pins[level], list(table))
    if level == 0 and call.shared_memory and not is_wired(call.topology):
        # A root stages its data once, however many ranks read it.
        word = "mesh_one_shot" if call.collective is _C.BCAST else "mesh"
        return hccl_names.family(word, list(table))
    unwanted = flat.TWO_WAY
    if level and call.collective in (_C.SCATTER, _C.GATHER):
        unwanted += _RELAYS
    return [name for name in table if name not in unwanted]


def ring_or_nhr(members: int) -> str:
    """HCCL's choice between hosts or pods, where an executor has no cost model to ask."""
    return "ring" if members <= 3 else "nhr"


def _hierarchies(call: Call, pins: Pins, nested: bool) -> Iterator[Hierarchy]:
    topology = call.topology
    has_pods = topology.pod_count > 1 and call.collective is not _C.ALLTOALL
    for pods in [True] if 2 in pins else [False, True][: 1 + has_pods]:
        narrow, wide = (hierarchy_of(topology, pods, each, nested) for each in (False, True))
        carriers = prod(wide.widths[:-1])
        # Some carriers of so short a vector would only send empty messages.
        is_short = call.collective is _C.ALLREDUCE and call.nbytes < carriers * lib.HCCL_ALIGNMENT
        widens = call.collective in _WIDE and carriers > 1 and not is_short
        summed = call.size * narrow.sizes[0] if call.collective in REDUCE_SCATTERS else 0
        if not widens or summed <= MOST_LEADER_BLOCKS:
            yield narrow
        if widens:
            yield wide


def _options(call: Call, hierarchy: Hierarchy, tier: int, pins: Pins) -> list[Level]:
    table, top = flat.algorithms(call.collective), tier == hierarchy.depth - 1
    if not top and call.collective in (_C.ALLREDUCE, _C.BARRIER):
        table = UP_AND_DOWN if call.collective is _C.ALLREDUCE else _ARRIVE_AND_LEAVE
    names = allowed(call, table, hierarchy.level(tier), pins)
    if hierarchy.level(tier) not in pins:
        names = [name for name in names if table[name].fewest_members <= hierarchy.sizes[tier]]
    if call.collective is _C.ALLTOALL and (
        call.topology.uneven_hosts or not (top or hierarchy.wide)
    ):
        names = [name for name in names if name != "bruck"]  # Its slices must be equal.
    return [_level(call, hierarchy, tier, table[name]) for name in names]


def _level(call: Call, hierarchy: Hierarchy, tier: int, algorithm: Algorithm[Any]) -> Level:
    size, top = hierarchy.sizes[tier], tier == hierarchy.depth - 1
    vectors = _vectors(call, hierarchy, tier)
    link, planes = hierarchy.link(tier)
    share = vectors * planes
    if top and call.collective in (_C.SCATTER, _C.GATHER):
        # However uneven the groups, the root's link carries the blocks of all but its own.
        share = _share_without(
            len(hierarchy.partitions[tier - 1].group_with(call.root)), call, size
        )
    elif call.collective in (_C.SCATTER, _C.GATHER):
        share = min(share, 1)
    elif algorithm.name == "ring" and call.collective in (*ALLGATHERS, *REDUCE_SCATTERS):
        # However uneven the slices, a ring's link carries each of them once at most.
        share = min(share, _share_without(planes if top else 0, call, size))
    elif algorithm.name == "ring" and call.collective is _C.ALLREDUCE:
        share = min(share, _share_without(0, call, size))
    one = algorithm.cost(size)
    stage = Stage(link, one, share, 1 if link == cost.BETWEEN_DIES else planes)
    if tier == hierarchy.host_tier == 0 and size > 1 and call.collective is not _C.BARRIER:
        stage = stage._replace(share=share * _inside_host(call, algorithm.name))
    # Messages hold several chunks here, so both directions may need room for packing.
    return Level(algorithm, stage, algorithm.parts(size), vectors * (one.scratch + 2 * one.volume))


def _inside_host(call: Call, name: str) -> float:
    """By how much the host's wires or its shared memory change what an algorithm moves."""
    collective = _C.REDUCE_SCATTER_BLOCK if call.collective is _C.ALLREDUCE else call.collective
    algorithm = flat.algorithms(collective)[name]
    nominal = algorithm.cost(max(call.topology.host_sizes))
    return flat.cost_in_host(call, collective, algorithm).volume / nominal.volume


def _share_without(blocks: int, call: Call, size: int) -> float:
    """The vector less so many blocks, in units of what `size` equal members would send."""
    return size / max(size - 1, 1) * (1 - blocks / call.size)


def _vectors(call: Call, hierarchy: Hierarchy, tier: int) -> float:
    """The vector of a tier's algorithm, taking every slice to be as long as the longest."""
    size = hierarchy.sizes[tier]
    if call.collective is _C.ALLREDUCE:
        return hierarchy.vector_share(tier) * size / hierarchy.widths[tier]
    if call.collective in SINGLE_BLOCK:
        return 1
    if call.collective in ROOTED:
        return size * hierarchy.most_held(tier) / call.size
    sources = hierarchy.sizes[0] if call.collective is _C.ALLTOALL and tier else 1
    return size * sources * hierarchy.most_covered(tier) / call.size


def _rough_seconds(call: Call, level: Level) -> float:
    return cost.seconds(call, [level.stage], max(1, call.nbytes // cost.SLICE_BYTES))


def _recipe(call: Call, hierarchy: Hierarchy, chosen: Sequence[Level]) -> Recipe:
    parts = lcm(*(level.parts for level in chosen))
    stages = [level.stage for level in chosen]
    scratch = sum(level.scratch for level in chosen)
    if call.collective is _C.ALLREDUCE:
        parts *= prod(hierarchy.widths[:-1])
    elif call.collective in _WIDE:
        stages += _hand_overs(call, hierarchy)
    if call.collective not in (*ALLGATHERS, _C.BCAST):
        scratch += 1  # What waits at one level while the next one runs.
    write = partial(_write, hierarchy, [level.algorithm.run for level in chosen])
    names, outside = [level.algorithm.name for level in chosen], hierarchy.host_tier + 1
    levels = "/".join(names[:outside]), *names[outside:]
    return Recipe(levels, parts, multiple(call, scratch), tuple(stages), write)


def _hand_overs(call: Call, hierarchy: Hierarchy) -> Iterator[Stage]:
    for tier in range(hierarchy.depth - 1):
        if riders := (hierarchy.sizes[tier] - 1) // hierarchy.widths[tier]:
            blocks = call.size if call.collective is _C.ALLTOALL else hierarchy.most_held(tier)
            yield Stage(hierarchy.link(tier)[0], Cost(1, riders, riders * blocks / call.size, 0))


def _write(hierarchy: Hierarchy, runs: Sequence[Any], schedule: ScheduleBuilder) -> None:
    tiers = hierarchy.tiers(schedule, schedule.root if schedule.collective in ROOTED else 0)
    write_tiers(tiers, runs, hierarchy.topology)


def write_tiers(tiers: Sequence[tiered.Tier], runs: Sequence[Any], topology: Topology) -> None:
    schedule = tiers[0].group.schedule
    collective, rank = schedule.collective, schedule.rank
    if collective is _C.ALLREDUCE:
        schedule.output(tiered.allreduce(tiers, runs[:-1], runs[-1], schedule.input()))
    elif collective is _C.BARRIER:
        schedule.output(tiered.barrier(tiers, runs[:-1], runs[-1], schedule.input()))
    elif collective is _C.BCAST:
        data = schedule.input() if rank == schedule.root else []
        schedule.output(tiered.bcast(tiers, runs, data, schedule.chunks()))
    elif collective is _C.REDUCE:
        if total := tiered.reduce(tiers, runs, schedule.input()):
            schedule.output(total)
    elif collective is _C.SCATTER:
        held = all_inputs(schedule) if rank == schedule.root else {}
        schedule.output(tiered.scatter(tiers, runs, held), rank)
    elif collective is _C.GATHER:
        output_all(schedule, tiered.gather(tiers, runs, schedule.input(rank)))
    elif collective in ALLGATHERS:
        output_all(schedule, tiered.allgather(tiers, runs, schedule.input(rank)))
    elif collective in REDUCE_SCATTERS:
        schedule.output(tiered.reduce_scatter(tiers, runs, all_inputs(schedule)), rank)
    else:
        output_all(schedule, tiered.alltoall(tiers, runs, topology.hosts, all_inputs(schedule)))


def all_inputs(schedule: ScheduleBuilder) -> tiered.Blocks:
    return {block: schedule.input(block) for block in range(schedule.size)}


def output_all(schedule: ScheduleBuilder, blocks: tiered.Blocks) -> None:
    for block, data in blocks.items():
        schedule.output(data, block)


@lru_cache(maxsize=16)
def consecutive_runs(topology: Topology) -> list[list[int]]:
    """The runs of consecutive ranks on one host. A sum in rank order can only join those."""
    return [list(run) for _, run in groupby(range(topology.size), topology.host_of)]


def scan_recipes(call: Call, pins: Pins) -> list[Recipe]:
    runs = consecutive_runs(call.topology)
    longest, per_host = max(map(len, runs)), -(-len(runs) // call.topology.host_count)
    found = []
    for inner in allowed(call, catalog.SCAN, 0, pins):
        for outer in allowed(call, catalog.SCAN, 1, pins):
            first, second = catalog.SCAN[inner], catalog.SCAN[outer]
            stages = (
                Stage(0, first.cost(longest)),
                Stage(min(call.topology.pod_count, 2), second.cost(len(runs)), per_host, per_host),
                Stage(0, catalog.BCAST["mesh_one_shot"].cost(longest)),
            )
            scratch = multiple(call, 2 + sum(stage.cost.scratch for stage in stages))
            write = partial(_write_scan, runs, (first.run, second.run))
            found.append(Recipe((inner, outer), 1, scratch, stages, write))
    return found


def _write_scan(
    runs: list[list[int]], scans: Sequence[compose.Scan], schedule: ScheduleBuilder
) -> None:
    neighbours = Group(schedule, next(run for run in runs if schedule.rank <= run[-1]))
    lasts, inclusive = [run[-1] for run in runs], schedule.collective is _C.SCAN
    if result := tiered.scan(neighbours, lasts, scans, schedule.input(), inclusive):
        schedule.output(result)
