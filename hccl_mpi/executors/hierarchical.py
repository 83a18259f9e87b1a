"""The executor `hierarchical`: one algorithm inside hosts, one between them, one between pods.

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
from hccl_mpi.executors.call import Call
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.hierarchy import Hierarchy, hierarchy
from hccl_mpi.executors.registry import Pins, Recipe, multiple
from hccl_mpi.schedule.builder import ScheduleBuilder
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
# They pass blocks through every host on the way, and the cost model sees only the busiest link.
_RELAYS = ("ring", "chain")
# A lone leader sums every block of every rank on its host, and its plan names each one.
MOST_LEADER_BLOCKS = 1 << 14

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
    for each in hierarchies or _hierarchies(call, pins):
        options = [_options(call, each, level, pins) for level in range(each.depth)]
        if all(options):
            inner = [min(level, key=partial(_rough_seconds, call)) for level in options[:-1]]
            found += [_recipe(call, each, [*inner, top]) for top in options[-1]]
    return found


def allowed(call: Call, table: Mapping[str, Algorithm[Any]], level: int, pins: Pins) -> list[str]:
    if level in pins:
        return hccl_names.family(pins[level], list(table))
    if level == 0 and call.shared_memory:
        # A root stages its data once, however many ranks read it.
        word = "mesh_one_shot" if call.collective is _C.BCAST else "mesh"
        return hccl_names.family(word, list(table))
    unwanted = flat.TWO_WAY
    if level and call.collective in (_C.SCATTER, _C.GATHER):
        unwanted += _RELAYS
    return [name for name in table if name not in unwanted]


def _hierarchies(call: Call, pins: Pins) -> Iterator[Hierarchy]:
    topology = call.topology
    depths = [3] if 2 in pins else [2]
    if 2 not in pins and topology.pod_count > 1 and call.collective is not _C.ALLTOALL:
        # Blocks handed over inside an uneven pod would cross the network once too often.
        blockwise = call.collective not in SINGLE_BLOCK and call.collective not in ROOTED
        depths += [] if blockwise and not hierarchy(topology, 3, True).even_pods else [3]
    for depth in depths:
        narrow = hierarchy(topology, depth, False)
        widens = call.collective in _WIDE and prod(hierarchy(topology, depth, True).widths[:-1]) > 1
        summed = call.size * narrow.sizes[0] if call.collective in REDUCE_SCATTERS else 0
        if not widens or summed <= MOST_LEADER_BLOCKS:
            yield narrow
        if widens:
            yield hierarchy(topology, depth, True)


def _options(call: Call, levels: Hierarchy, level: int, pins: Pins) -> list[Level]:
    table, top = flat.algorithms(call.collective), level == levels.depth - 1
    if not top and call.collective in (_C.ALLREDUCE, _C.BARRIER):
        table = UP_AND_DOWN if call.collective is _C.ALLREDUCE else _ARRIVE_AND_LEAVE
    names = allowed(call, table, level, pins)
    if call.collective is _C.ALLTOALL and (call.topology.uneven_hosts or not (top or levels.wide)):
        names = [name for name in names if name != "bruck"]  # Its slices must be equal.
    return [_level(call, levels, level, table[name]) for name in names]


def _level(call: Call, levels: Hierarchy, level: int, algorithm: Algorithm[Any]) -> Level:
    size, top = levels.sizes[level], level == levels.depth - 1
    vectors = _vectors(call, levels, level)
    planes = levels.widths[0] if level else 1
    share = vectors * planes
    if top and call.collective in (_C.SCATTER, _C.GATHER):
        # However uneven the groups, the root's link carries the blocks of all but its own.
        groups = call.topology.host_partition if level == 1 else call.topology.pod_partition
        share = _share_without(len(groups.group_with(call.root)), call, size)
    elif call.collective in (_C.SCATTER, _C.GATHER):
        share = min(share, 1)
    elif top and algorithm.name == "ring" and call.collective in (*ALLGATHERS, *REDUCE_SCATTERS):
        # However uneven the slices, a ring's link carries each of them once at most.
        share = min(share, _share_without(levels.widths[0], call, size))
    one = algorithm.cost(size)
    spans_pods = top and level and call.topology.pod_count > 1
    stage = Stage(2 if spans_pods else level, one, share, planes)
    # Messages hold several chunks here, so both directions may need room for packing.
    return Level(algorithm, stage, algorithm.parts(size), vectors * (one.scratch + 2 * one.volume))


def _share_without(blocks: int, call: Call, size: int) -> float:
    """The vector less so many blocks, in units of what `size` equal members would send."""
    return size / max(size - 1, 1) * (1 - blocks / call.size)


def _vectors(call: Call, levels: Hierarchy, level: int) -> float:
    """The vector of a level's algorithm, taking every slice to be as long as the longest."""
    size = levels.sizes[level]
    if call.collective is _C.ALLREDUCE:
        return levels.vector_share(level) * size / levels.widths[level]
    if call.collective in SINGLE_BLOCK:
        return 1
    if call.collective in ROOTED:
        return size * levels.most_held(level) / call.size
    sources = levels.sizes[0] if call.collective is _C.ALLTOALL and level else 1
    return size * sources * levels.most_covered(level) / call.size


def _rough_seconds(call: Call, level: Level) -> float:
    return cost.seconds(call, [level.stage], max(1, call.nbytes // cost.SLICE_BYTES))


def _recipe(call: Call, levels: Hierarchy, chosen: Sequence[Level]) -> Recipe:
    parts = lcm(*(level.parts for level in chosen))
    stages = [level.stage for level in chosen]
    scratch = sum(level.scratch for level in chosen)
    if call.collective is _C.ALLREDUCE:
        parts *= prod(levels.widths[:-1])
    elif call.collective in _WIDE:
        stages += _hand_overs(call, levels)
    if call.collective not in (*ALLGATHERS, _C.BCAST):
        scratch += 1  # What waits at one level while the next one runs.
    write = partial(_write, levels, [level.algorithm.run for level in chosen])
    names = tuple(level.algorithm.name for level in chosen)
    return Recipe(names, parts, multiple(call, scratch), tuple(stages), write)


def _hand_overs(call: Call, levels: Hierarchy) -> Iterator[Stage]:
    for level in range(levels.depth - 1):
        if riders := (levels.sizes[level] - 1) // levels.widths[level]:
            blocks = call.size if call.collective is _C.ALLTOALL else levels.most_held(level)
            yield Stage(level, Cost(1, riders, riders * blocks / call.size, 0))


def _write(levels: Hierarchy, runs: Sequence[Any], schedule: ScheduleBuilder) -> None:
    collective, rank = schedule.collective, schedule.rank
    tiers = levels.tiers(schedule, schedule.root if collective in ROOTED else 0)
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
        hosts = levels.topology.hosts
        output_all(schedule, tiered.alltoall(tiers, runs, hosts, all_inputs(schedule)))


def all_inputs(schedule: ScheduleBuilder) -> tiered.Blocks:
    return {block: schedule.input(block) for block in range(schedule.size)}


def output_all(schedule: ScheduleBuilder, blocks: tiered.Blocks) -> None:
    for block, data in blocks.items():
        schedule.output(data, block)


@lru_cache(maxsize=16)
def _neighbourhoods(topology: Topology) -> list[list[int]]:
    """The runs of consecutive ranks on one host. A scan can only join those."""
    return [list(run) for _, run in groupby(range(topology.size), topology.host_of)]


def scan_recipes(call: Call, pins: Pins) -> list[Recipe]:
    runs = _neighbourhoods(call.topology)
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
