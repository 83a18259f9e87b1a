"""The executor `pipeline`, in which the work inside a host overlaps a ring between hosts."""

from functools import partial

from hccl_mpi.algorithms import tiered
from hccl_mpi.algorithms.catalog import Cost
from hccl_mpi.algorithms.group import Group
from hccl_mpi.algorithms.pipeline import Pipeline
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.hierarchical import write_tiers
from hccl_mpi.executors.registry import Pins, Recipe, multiple
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import ALLGATHERS, Collective
from hccl_mpi.topology import Topology


def recipes(call: Call, pins: Pins) -> list[Recipe]:
    if pins.get(0, "mesh") != "mesh":
        return []
    topology = call.topology
    hosts, sizes = topology.host_count, topology.host_sizes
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
    write = partial(_write, topology, width)
    return [Recipe(("mesh", "ring"), parts, scratch, stages, write)]


def _write(topology: Topology, width: int, schedule: ScheduleBuilder) -> None:
    hosts, pipeline = topology.hosts, Pipeline(topology.hosts, width)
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
        write_tiers([tier], [(pipeline.reduce_scatter, pipeline.allgather), None], topology)
    else:
        gathers = schedule.collective in ALLGATHERS
        write_tiers([tier], [pipeline.allgather if gathers else pipeline.reduce_scatter], topology)
