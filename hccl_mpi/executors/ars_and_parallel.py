"""Two Allreduces of HCCL's that group the ranks in other ways than level by level.

`ars` makes one ring of each pod, whatever its hosts and dies, so that no rank idles where those
differ in size. `parallel` runs half of the vector through the hosts first, and half through the
network first, so that both kinds of link work all the time.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

from hccl_mpi.algorithms import tiered
from hccl_mpi.algorithms.group import Group, join, split
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.hierarchical import UP_AND_DOWN, ring_or_nhr
from hccl_mpi.executors.registry import Pins, Recipe, multiple
from hccl_mpi.schedule.builder import Data, ScheduleBuilder
from hccl_mpi.schedule.call import Call
from hccl_mpi.topology import Topology

Rows = Sequence[Sequence[int]]


def _row_and_column(schedule: ScheduleBuilder, rows: Rows) -> list[Group]:
    """The rank's two groups in a grid of rows of one length."""
    row = next(row for row in rows if schedule.rank in row)
    return [
        Group(schedule, row),
        Group(schedule, [each[row.index(schedule.rank)] for each in rows]),
    ]


def _allreduce(groups: Sequence[Group], names: Sequence[str], data: Data) -> Data:
    tiers = [tiered.Tier(each, range(each.size)) for each in groups]
    return tiered.allreduce(tiers, [UP_AND_DOWN[name].run for name in names], None, data)


@lru_cache(maxsize=16)
def _rings(topology: Topology) -> Rows:
    """A ring enters each host and each die once."""
    place = [(topology.host_of(rank), topology.die_of(rank)) for rank in range(topology.size)]
    return [sorted(pod, key=place.__getitem__) for pod in topology.pods]


def ars_recipes(call: Call, pins: Pins) -> list[Recipe]:
    topology = call.topology
    pods, width = topology.pod_count, len(topology.pods[0])
    names = "ring", ring_or_nhr(pods)
    ring, across = UP_AND_DOWN["ring"].cost(width), UP_AND_DOWN[names[1]].cost(pods)
    on_host = max(topology.host_sizes)
    stages = [Stage(0, ring)]
    stages += [Stage(1, ring)] if topology.host_count > pods else []
    stages += [Stage(2, across, on_host / width, on_host)] if pods > 1 else []

    def write(schedule: ScheduleBuilder) -> None:
        groups = _row_and_column(schedule, _rings(topology))
        schedule.output(_allreduce(groups, names, schedule.input()))

    return [Recipe(names, call.size, multiple(call, 1 + 8 / width), tuple(stages), write)]


def parallel_recipes(call: Call, pins: Pins) -> list[Recipe]:
    topology = call.topology
    hosts, width = topology.host_count, len(topology.hosts[0])
    mesh, nhr = UP_AND_DOWN["mesh"].cost(width), UP_AND_DOWN["nhr"].cost(hosts)
    # In the half that meets the network first, each rank of a host sends its own vector.
    stages = (
        Stage(0, mesh, (1 + 1 / hosts) / 2, 2),
        Stage(min(topology.pod_count, 2), nhr, (1 + width) / 2, 2 * width),
    )
    write = partial(_write_parallel, topology.hosts)
    return [Recipe(("mesh", "nhr"), 2 * call.size, multiple(call, 5), stages, write)]


def _write_parallel(hosts: Rows, schedule: ScheduleBuilder) -> None:
    groups, (first, second) = _row_and_column(schedule, hosts), split(schedule.input(), 2)
    halves = schedule.together(
        partial(_allreduce, groups, ("mesh", "nhr"), first),
        partial(_allreduce, groups[::-1], ("nhr", "mesh"), second),
    )
    schedule.output(join(halves))
