"""One-level executors: each runs one algorithm of the catalog over all ranks."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from hccl_mpi.algorithms import catalog, compose
from hccl_mpi.algorithms.catalog import Algorithm, Cost
from hccl_mpi.algorithms.group import Group
from hccl_mpi.executors import wiring
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.registry import Executor, Pins, Recipe, Restriction, multiple, register
from hccl_mpi.schedule.builder import Data, ScheduleBuilder, Shape
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import PAIR_COUNTS, ROOTED, SCANS, Collective
from hccl_mpi.topology import Topology


def _everyone(schedule: ScheduleBuilder) -> Group:
    root = schedule.root if schedule.collective in ROOTED else 0
    return Group(schedule, [*range(root, schedule.size), *range(root)])


def _inputs(group: Group) -> list[Data]:
    return [group.schedule.input(rank) for rank in group.ranks]


def _shapes(group: Group) -> list[Shape]:
    return [group.schedule.chunks(rank) for rank in group.ranks]


def _output_all(group: Group, blocks: list[Data]) -> None:
    for rank, data in zip(group.ranks, blocks, strict=False):
        group.schedule.output(data, rank)


def _whole(run: compose.Reduce, schedule: ScheduleBuilder) -> None:
    if result := run(_everyone(schedule), schedule.input()):
        schedule.output(result)


def _bcast(run: compose.Bcast, schedule: ScheduleBuilder) -> None:
    group = _everyone(schedule)
    schedule.output(run(group, [] if group.me else schedule.input(), schedule.chunks()))


def _scan(run: compose.Scan, schedule: ScheduleBuilder) -> None:
    inclusive = schedule.collective is Collective.SCAN
    _whole(lambda group, data: run(group, data, inclusive), schedule)


def _scatter(run: compose.Scatter, schedule: ScheduleBuilder) -> None:
    group = _everyone(schedule)
    schedule.output(run(group, [] if group.me else _inputs(group), _shapes(group)), schedule.rank)


def _gather(run: compose.Gather, schedule: ScheduleBuilder) -> None:
    group = _everyone(schedule)
    _output_all(group, run(group, schedule.input(schedule.rank), _shapes(group)))


def _reduce_scatter(run: compose.ReduceScatter, schedule: ScheduleBuilder) -> None:
    group = _everyone(schedule)
    schedule.output(run(group, _inputs(group)), schedule.rank)


def _alltoall(run: compose.Alltoall, schedule: ScheduleBuilder) -> None:
    group = _everyone(schedule)
    _output_all(group, run(group, _inputs(group), _shapes(group)))


_C = Collective
_OPERATIONS: dict[Collective, tuple[Mapping[str, Algorithm[Any]], Callable[..., None]]] = {
    _C.ALLREDUCE: (catalog.ALLREDUCE, _whole),
    _C.REDUCE: (catalog.REDUCE, _whole),
    _C.BCAST: (catalog.BCAST, _bcast),
    _C.SCATTER: (catalog.SCATTER, _scatter),
    _C.SCATTERV: (catalog.SCATTER, _scatter),
    _C.GATHER: (catalog.GATHER, _gather),
    _C.GATHERV: (catalog.GATHER, _gather),
    _C.ALLGATHER: (catalog.ALLGATHER, _gather),
    _C.ALLGATHERV: (catalog.ALLGATHER, _gather),
    _C.REDUCE_SCATTER_BLOCK: (catalog.REDUCE_SCATTER, _reduce_scatter),
    _C.REDUCE_SCATTER: (catalog.REDUCE_SCATTER, _reduce_scatter),
    _C.ALLTOALL: (catalog.ALLTOALL, _alltoall),
    _C.ALLTOALLV: (catalog.ALLTOALL, _alltoall),
    _C.SCAN: (catalog.SCAN, _scan),
    _C.EXSCAN: (catalog.SCAN, _scan),
    _C.BARRIER: (catalog.BARRIER, _whole),
}
_DIRECT = ("mesh", "pairwise")
# These help only where the two ways are two physical links, as a topo file may say of a ring.
TWO_WAY: tuple[str, ...] = ("double_ring", "split_link")


def algorithms(collective: Collective) -> dict[str, Algorithm[Any]]:
    table = _OPERATIONS[collective][0]
    return {name: table[name] for name in table if collective not in PAIR_COUNTS or name in _DIRECT}


def cost_in_host(call: Call, collective: Collective, algorithm: Algorithm[Any]) -> Cost:
    """Of an algorithm that all ranks of the largest host run."""
    cost = algorithm.cost(max(call.topology.host_sizes))
    if wiring.is_wired(call.topology):
        volume, hops = _on_wires(call.topology, collective, algorithm)
        return cost._replace(volume=volume, rounds=cost.rounds * hops)
    is_staged_once = collective is _C.BCAST and algorithm.name == "mesh_one_shot"
    return cost._replace(volume=1) if is_staged_once and call.shared_memory else cost


@lru_cache(maxsize=256)
def _on_wires(
    topology: Topology, collective: Collective, algorithm: Algorithm[Any]
) -> tuple[float, int]:
    parts = algorithm.parts(max(topology.host_sizes))
    write = partial(_OPERATIONS[collective][1], algorithm.run)
    return wiring.busiest_wire(topology, collective, parts, write)


def _stage(call: Call, algorithm: Algorithm[Any]) -> Stage:
    """On several hosts, assumes that every rank of the largest one loads its link."""
    topology, cost = call.topology, algorithm.cost(call.size)
    if topology.host_count == 1:
        return Stage(0, cost_in_host(call, call.collective, algorithm))
    sizes = topology.host_sizes
    load: float = max(sizes)
    if algorithm.name == "mesh" and call.collective in ROOTED:
        load = (call.size - len(topology.host_partition.group_with(call.root))) / (call.size - 1)
    elif algorithm.name in _DIRECT and call.collective in (_C.ALLTOALL, _C.ALLTOALLV):
        load = max(size * (call.size - size) / (call.size - 1) for size in sizes)
    return Stage(1 if topology.pod_count == 1 else 2, cost, load, load)


def _recipes(algorithm: Algorithm[Any], call: Call, pins: Pins) -> list[Recipe]:
    stage = _stage(call, algorithm)
    write = partial(_OPERATIONS[call.collective][1], algorithm.run)
    parts = algorithm.parts(call.size)
    return [Recipe((algorithm.name,), parts, multiple(call, stage.cost.scratch), (stage,), write)]


def _alone(algorithm: Algorithm[Any]) -> Algorithm[Any]:
    return algorithm._replace(name="single", cost=lambda size: Cost(0, 0, 0, 0))


def register_all() -> None:
    one_rank = Restriction("one rank", lambda call: call.size == 1)
    for collective in Collective:
        table = algorithms(collective)
        direct = _alone(next(iter(table.values())))
        for algorithm in (*table.values(), direct):
            register(
                Executor(
                    collective,
                    algorithm.name,
                    partial(_recipes, algorithm),
                    algorithm.in_order,
                    one_rank if algorithm is direct else None,
                    automatic=algorithm.name not in TWO_WAY,
                    chains=collective in SCANS and algorithm.name == "ring",
                    fewest_ranks=algorithm.fewest_members,
                )
            )
