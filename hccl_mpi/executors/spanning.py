"""HCCL's two-level executors that one word at level 1 names: AHC, AHC_BROKE and pipeline."""

from collections.abc import Sequence
from functools import partial

from hccl_mpi.algorithms import tiered
from hccl_mpi.algorithms.ahc import Ahc
from hccl_mpi.algorithms.catalog import Cost
from hccl_mpi.algorithms.group import Group
from hccl_mpi.algorithms.pipeline import Pipeline
from hccl_mpi.executors import hccl_names, hierarchical
from hccl_mpi.executors.call import Call
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.hierarchical import UP_AND_DOWN, all_inputs, output_all
from hccl_mpi.executors.pod_ahc import ahc_over_pods
from hccl_mpi.executors.registry import Pins, Recipe, multiple
from hccl_mpi.executors.tiers import hierarchy_of
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.collectives import ALLGATHERS, Collective
from hccl_mpi.topology import Topology
from hccl_mpi.topology.matcher import ahc_teams


def _inner(call: Call, pins: Pins) -> str:
    return pins.get(0, "mesh" if call.shared_memory else "nhr")


def _across(call: Call) -> str:
    return "ring" if call.topology.host_count <= 3 else "nhr"


def broke_recipes(call: Call, pins: Pins) -> list[Recipe]:
    """AHC_BROKE is the wide hierarchy, with HCCL's algorithms."""
    levels = {0: _inner(call, pins), 1: _across(call)}
    return hierarchical.recipes(call, levels, [hierarchy_of(call.topology, False, True)])


def ahc_recipes(call: Call, pins: Pins) -> list[Recipe]:
    topology, across = call.topology, _across(call)
    if topology.pod_count > 1 and call.collective is Collective.ALLREDUCE:
        return ahc_over_pods(call, _inner(call, pins))
    hosts, sizes = topology.host_count, set(topology.host_partition.sizes)
    whole = call.collective is Collective.ALLREDUCE
    parts = topology.lcm_of_host_sizes * (hosts if whole else 1)
    skew = 1 if whole else max(sizes) * hosts / call.size
    teams = min(sum(sizes), topology.lcm_of_host_sizes)
    found = []
    for inner in hccl_names.family(_inner(call, pins), list(UP_AND_DOWN)):
        local, cross = UP_AND_DOWN[inner].cost(max(sizes)), UP_AND_DOWN[across].cost(hosts)
        level = min(topology.pod_count, 2)
        stages = Stage(0, local), Stage(level, cross, skew if whole else skew / 2, teams)
        scratch = (
            3 + local.scratch + local.volume + skew * (cross.scratch + cross.volume) / min(sizes)
        )
        write = partial(_write_ahc, topology, inner, across)
        found.append(Recipe((inner, across), parts, multiple(call, scratch), stages, write))
    return found


def _write_ahc(topology: Topology, inner: str, across: str, schedule: ScheduleBuilder) -> None:
    parts, rank = schedule.parts, schedule.rank
    teams = [
        (range(int(team.start * parts), int(team.stop * parts)), team.ranks)
        for team in ahc_teams(topology.hosts)
    ]
    ahc = Ahc(topology.hosts, teams, UP_AND_DOWN[inner].run, UP_AND_DOWN[across].run)
    local = Group(schedule, topology.hosts[topology.host_of(rank)])
    if schedule.collective is Collective.ALLREDUCE:
        schedule.output(ahc.allreduce(local, schedule.input()))
    elif schedule.collective in ALLGATHERS:
        output_all(schedule, ahc.allgather(local, schedule.input(rank)))
    else:
        schedule.output(ahc.reduce_scatter(local, all_inputs(schedule)), rank)


def pipeline_recipes(call: Call, pins: Pins) -> list[Recipe]:
    if pins.get(0, "mesh") != "mesh":
        return []
    topology = call.topology
    hosts, sizes = topology.host_count, topology.host_partition.sizes
    width, largest = min(sizes), max(sizes)
    whole = call.collective is Collective.ALLREDUCE
    phases = 2 if whole else 1
    longest = 1 / (hosts * width) if whole else -(-largest // width) / call.size
    local = Cost(phases * hosts, phases * hosts * (largest - 1), phases * hosts * (largest - 1), 0)
    ring = Cost(phases * (hosts - 1), phases * (hosts - 1), phases * (hosts - 1), 0)
    stages = (
        Stage(0, local, longest),
        Stage(min(topology.pod_count, 2), ring, longest * width, width),
    )
    scratch = multiple(call, longest * (3 * largest + 4))
    parts = hosts * width if whole else 1
    write = partial(_write_pipeline, topology.hosts, width)
    return [Recipe(("mesh", "ring"), parts, scratch, stages, write)]


def _write_pipeline(hosts: Sequence[Sequence[int]], width: int, schedule: ScheduleBuilder) -> None:
    pipeline, rank = Pipeline(hosts, width), schedule.rank
    carriers = {each: host[i % width] for host in hosts for i, each in enumerate(host)}
    covered = {host[i]: host[i::width] for host in hosts for i in range(width)}
    everyone = range(schedule.size)
    tier = tiered.Tier(
        Group(schedule, everyone),
        [carriers[each] for each in everyone],
        holds=lambda member: [member],
        covers=lambda member: covered.get(member, ()),
    )
    if schedule.collective is Collective.ALLREDUCE:
        phases = pipeline.reduce_scatter, pipeline.allgather
        schedule.output(tiered.allreduce([tier], [phases], None, schedule.input()))
    elif schedule.collective in ALLGATHERS:
        output_all(schedule, tiered.allgather([tier], [pipeline.allgather], schedule.input(rank)))
    else:
        inputs = all_inputs(schedule)
        schedule.output(tiered.reduce_scatter([tier], [pipeline.reduce_scatter], inputs), rank)
