"""The Allreduce of the executor `ahc` where there are pods: its groups are then the pods.

Inside a host it works as `hierarchical` does. Each pod then shares the vector among all its hosts,
however many they are, and the owners of a piece sum it between the pods.
"""

from functools import partial
from itertools import groupby

from hccl_mpi.algorithms import tiered
from hccl_mpi.algorithms.ahc import Ahc
from hccl_mpi.algorithms.group import Group, split
from hccl_mpi.executors import hccl_names
from hccl_mpi.executors.call import Call
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.hierarchical import UP_AND_DOWN
from hccl_mpi.executors.registry import Recipe, multiple
from hccl_mpi.executors.tiers import Hierarchy, hierarchy_of
from hccl_mpi.schedule.builder import Data, ScheduleBuilder, shape


def ahc_over_pods(call: Call, inner_word: str) -> list[Recipe]:
    topology, hierarchy = call.topology, hierarchy_of(call.topology, False, True)
    width, largest_host = hierarchy.widths[0], hierarchy.sizes[0]
    pods, hosts = topology.pod_count, list(map(len, topology.pod_hosts))
    in_pod, across = ("ring" if count <= 3 else "nhr" for count in (max(hosts), pods))
    teams = -(-max(hosts) // min(hosts)) * pods
    outer = (
        Stage(1, UP_AND_DOWN[in_pod].cost(max(hosts)), 1, width),
        Stage(2, UP_AND_DOWN[across].cost(pods), 1 / min(hosts), width * teams),
    )
    scratch = multiple(call, 2 + 3 * largest_host / width + 8 / width)
    found = []
    for inner in hccl_names.family(inner_word, list(UP_AND_DOWN)):
        stages = Stage(0, UP_AND_DOWN[inner].cost(largest_host), largest_host / width), *outer
        write = partial(_write, hierarchy, inner, in_pod, across)
        parts = width * max(hosts) * pods * UP_AND_DOWN[inner].parts(largest_host)
        levels = inner, in_pod, across
        found.append(Recipe(levels, parts, scratch, stages, write, _follows_levels(hierarchy)))
    return found


def _follows_levels(hierarchy: Hierarchy) -> bool:
    return hierarchy_of(hierarchy.topology, True, True).follows_levels


def _write(
    hierarchy: Hierarchy, inner: str, in_pod: str, across: str, schedule: ScheduleBuilder
) -> None:
    topology = hierarchy.topology

    def between_hosts(plane: Group, data: Data) -> Data:
        pods = [[plane.ranks[host] for host in hosts] for hosts in topology.pod_hosts]
        owners = [
            [rank for rank, share in zip(pod, split(data, len(pod)), strict=True) for _ in share]
            for pod in pods
        ]
        by_team = groupby(zip(zip(*owners, strict=True), shape(data), strict=True), lambda x: x[0])
        teams = [([chunk for _, chunk in run], team) for team, run in by_team]
        ahc = Ahc(pods, teams, UP_AND_DOWN[in_pod].run, UP_AND_DOWN[across].run)
        return ahc.allreduce(Group(schedule, pods[topology.pod_of(schedule.rank)]), data)

    tiers, runs = hierarchy.tiers(schedule), [UP_AND_DOWN[inner].run]
    schedule.output(tiered.allreduce(tiers, runs, between_hosts, schedule.input()))
