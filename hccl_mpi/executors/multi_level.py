"""Registers the executors of several levels. A small job on one host never loads their code."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from hccl_mpi.executors.registry import Executor, Pins, Restriction, register
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import ALLGATHERS, REDUCE_SCATTERS, SCANS, Collective

MOST_AHC_PIECES = 840
NESTED = "nested"


def _register(
    collectives: Iterable[Collective], name: str, source: str, depth: int = 2, **traits: Any
) -> None:
    """`source` names the module and the function that make the recipes."""
    module, function = source.split(".")

    def recipes(call: Call, pins: Pins) -> Any:
        return getattr(import_module(f"hccl_mpi.executors.{module}"), function)(call, pins)

    for collective in collectives:
        register(Executor(collective, name, recipes, depth=depth, **traits))


def register_all() -> None:
    allreduce = [Collective.ALLREDUCE]
    sums = [*allreduce, Collective.REDUCE, *REDUCE_SCATTERS]
    spread = [*allreduce, *ALLGATHERS, *REDUCE_SCATTERS]
    nestable = [*sums, *ALLGATHERS, Collective.BCAST, Collective.BARRIER]
    dealt = [Collective.SCATTER, Collective.GATHER]
    few_pieces = Restriction(
        f"host sizes whose least common multiple is at most {MOST_AHC_PIECES}",
        lambda call: call.topology.lcm_of_host_sizes <= MOST_AHC_PIECES,
    )
    uneven_dies = Restriction("dies of different sizes, in equal pods", lambda c: c.topology.ars)
    even_hosts = Restriction("hosts of one size", lambda call: not call.topology.uneven_hosts)
    _register(nestable + dealt, "hierarchical", "hierarchical.recipes", depth=3)
    _register([Collective.ALLTOALL], "hierarchical", "hierarchical.recipes")
    _register(SCANS, "hierarchical", "hierarchical.scan_recipes")
    _register(spread, "ahc", "ahc.ahc_recipes", restriction=few_pieces)
    _register(spread, "ahc_broke", "ahc.broke_recipes")
    _register(spread, "pipeline", "pipeline.recipes")
    _register(allreduce, "ars", "ars_and_parallel.ars_recipes", restriction=uneven_dies)
    _register(allreduce, "parallel", "ars_and_parallel.parallel_recipes", restriction=even_hosts)
    _register(nestable, NESTED, "hierarchical.nested_recipes", depth=3)
    _register(sums, "ordered_chain", "ordered_chain.recipes", chains=True)
