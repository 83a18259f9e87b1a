"""The executors `ahc` and `ahc_broke`, for hosts or pods of unequal size."""

from functools import partial

from hccl_mpi.algorithms import tiered
from hccl_mpi.algorithms.ahc import Ahc
from hccl_mpi.algorithms.group import Group
from hccl_mpi.executors import hccl_names, hierarchical
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.hierarchical import UP_AND_DOWN, all_inputs, output_all, ring_or_nhr
from hccl_mpi.executors.registry import Pins, Recipe, multiple
from hccl_mpi.executors.tiers import Hierarchy, hierarchy_of
from hccl_mpi.schedule.builder import Data, ScheduleBuilder
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import ALLGATHERS, Collective
from hccl_mpi.topology import Topology


def _inner(call: Call, pins: Pins) -> str:
    return pins.get(0, "mesh" if call.shared_memory else "nhr")


def broke_recipes(call: Call, pins: Pins) -> list[Recipe]:
    """AHC_BROKE is the wide hierarchy, with HCCL's algorithms."""
    levels = {0: _inner(call, pins), 1: ring_or_nhr(call.topology.host_count)}
    return hierarchical.recipes(call, levels, [hierarchy_of(call.topology, False, True)])


def ahc_recipes(call: Call, pins: Pins) -> list[Recipe]:
    topology, across = call.topology, ring_or_nhr(call.topology.host_count)
    if topology.pod_count > 1 and call.collective is Collective.ALLREDUCE:
        return _over_pods(call, _inner(call, pins))
    hosts, sizes = topology.host_count, topology.host_sizes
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
    rank, ahc = schedule.rank, Ahc(topology.hosts, UP_AND_DOWN[inner].run, UP_AND_DOWN[across].run)
    local = Group(schedule, topology.hosts[topology.host_of(rank)])
    if schedule.collective is Collective.ALLREDUCE:
        schedule.output(ahc.allreduce(local, schedule.input()))
    elif schedule.collective in ALLGATHERS:
        output_all(schedule, ahc.allgather(local, schedule.input(rank)))
    else:
        schedule.output(ahc.reduce_scatter(local, all_inputs(schedule)), rank)


def _over_pods(call: Call, inner_word: str) -> list[Recipe]:
    """An Allreduce that works inside a host as `hierarchical` does. Each pod then shares the vector
    among all its hosts, however many, and the owners of a piece sum it between the pods."""
    topology, hierarchy = call.topology, hierarchy_of(call.topology, False, True)
    width, largest_host = hierarchy.widths[0], hierarchy.sizes[0]
    pods, hosts = topology.pod_count, list(map(len, topology.pod_hosts))
    in_pod, across = ring_or_nhr(max(hosts)), ring_or_nhr(pods)
    teams = -(-max(hosts) // min(hosts)) * pods
    outer = (
        Stage(1, UP_AND_DOWN[in_pod].cost(max(hosts)), 1, width),
        Stage(2, UP_AND_DOWN[across].cost(pods), 1 / min(hosts), width * teams),
    )
    scratch = multiple(call, 2 + 3 * largest_host / width + 8 / width)
    follows_levels = hierarchy_of(topology, True, True).follows_levels
    found = []
    for inner in hccl_names.family(inner_word, list(UP_AND_DOWN)):
        stages = Stage(0, UP_AND_DOWN[inner].cost(largest_host), largest_host / width), *outer
        write = partial(_write_over_pods, hierarchy, inner, in_pod, across)
        parts = width * max(hosts) * pods * UP_AND_DOWN[inner].parts(largest_host)
        found.append(Recipe((inner, in_pod, across), parts, scratch, stages, write, follows_levels))
    return found


def _write_over_pods(
    hierarchy: Hierarchy, inner: str, in_pod: str, across: str, schedule: ScheduleBuilder
) -> None:
    topology = hierarchy.topology

    def between_hosts(plane: Group, data: Data) -> Data:
        pods = [[plane.ranks[host] for host in hosts] for hosts in topology.pod_hosts]
        ahc = Ahc(pods, UP_AND_DOWN[in_pod].run, UP_AND_DOWN[across].run)
        return ahc.allreduce(Group(schedule, pods[topology.pod_of(schedule.rank)]), data)

    tiers, runs = hierarchy.tiers(schedule), [UP_AND_DOWN[inner].run]
    schedule.output(tiered.allreduce(tiers, runs, between_hosts, schedule.input()))
