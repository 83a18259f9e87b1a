"""The executor `ordered_chain`, with which strict mode sends little between hosts."""

from functools import partial

from hccl_mpi.algorithms.catalog import Cost
from hccl_mpi.algorithms.group import join
from hccl_mpi.algorithms.ordered_chain import Chain
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.hierarchical import all_inputs, consecutive_runs
from hccl_mpi.executors.registry import Pins, Recipe, multiple
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import REDUCE_SCATTERS, Collective
from hccl_mpi.topology.topology import partitions_inside_hosts

MOST_CARRIERS = 8  # More would only shorten the messages.


def recipes(call: Call, pins: Pins) -> list[Recipe]:
    topology, runs = call.topology, consecutive_runs(call.topology)
    longest, width = max(map(len, runs)), min(MOST_CARRIERS, *map(len, runs))
    passes = 2 if call.collective is Collective.ALLREDUCE else 1
    hops, per_host = passes * (len(runs) - 1), -(-len(runs) // topology.host_count)
    local = Cost(passes, passes * (longest - 1), passes * (longest - 1) / width, 0)
    links = Cost(hops + 1, min(hops, 2), min(hops, 2), 0, relayed=max(0, hops - 2))
    stages = Stage(0, local), Stage(min(topology.pod_count, 2), links, per_host, per_host * width)
    parts = 1 if call.collective in REDUCE_SCATTERS else width
    held = -(-call.blocks * parts // width) / (call.blocks * parts)  # The longest slice.
    scratch = multiple(call, 3 + (longest + 2) * held * (1 + (parts == 1)))
    follows_levels = len(runs) == topology.host_count and not partitions_inside_hosts(topology)
    write = partial(_write, runs, width)
    return [Recipe(("mesh", "ring"), parts, scratch, stages, write, follows_levels)]


def _write(runs: list[list[int]], width: int, schedule: ScheduleBuilder) -> None:
    chain = Chain(schedule, runs, width)
    if schedule.collective is Collective.ALLREDUCE:
        schedule.output(chain.allreduce(schedule.input()))
    elif schedule.collective in REDUCE_SCATTERS:
        blocks = join(all_inputs(schedule).values())
        schedule.output(chain.reduce_to(blocks, range(schedule.size)), schedule.rank)
    elif total := chain.reduce_to(schedule.input(), [schedule.root] * schedule.parts):
        schedule.output(total)
