"""Registers the executors of several levels. A small job on one host never loads their code."""

from collections.abc import Callable
from importlib import import_module

from hccl_mpi.executors.call import Call
from hccl_mpi.executors.registry import Executor, Pins, Recipe, Restriction, register
from hccl_mpi.schedule.collectives import (
    ALLGATHERS,
    PAIR_COUNTS,
    REDUCE_SCATTERS,
    SCANS,
    Collective,
)

MOST_AHC_PIECES = 840
NESTED = "nested"


def _on_first_use(module: str, function: str) -> Callable[[Call, Pins], list[Recipe]]:
    def recipes(call: Call, pins: Pins) -> list[Recipe]:
        home = import_module(f"hccl_mpi.executors.{module}")
        found: list[Recipe] = getattr(home, function)(call, pins)
        return found

    return recipes


def register_all() -> None:
    for collective in Collective:
        if collective not in PAIR_COUNTS:
            function = "scan_recipes" if collective in SCANS else "recipes"
            recipes = _on_first_use("hierarchical", function)
            depth = 2 if collective in (*SCANS, Collective.ALLTOALL) else 3
            register(Executor(collective, "hierarchical", recipes, depth=depth))
    few_pieces = Restriction(
        f"host sizes whose least common multiple is at most {MOST_AHC_PIECES}",
        lambda call: call.topology.lcm_of_host_sizes <= MOST_AHC_PIECES,
    )
    for collective in (Collective.ALLREDUCE, *ALLGATHERS, *REDUCE_SCATTERS):
        for name, function, restriction in (
            ("ahc", "ahc_recipes", few_pieces),
            ("ahc_broke", "broke_recipes", None),
            ("pipeline", "pipeline_recipes", None),
        ):
            recipes = _on_first_use("spanning", function)
            register(Executor(collective, name, recipes, restriction=restriction, depth=2))
    uneven_dies = Restriction("dies of different sizes, in equal pods", lambda c: c.topology.ars)
    recipes = _on_first_use("regrouped", "ars_recipes")
    register(Executor(Collective.ALLREDUCE, "ars", recipes, restriction=uneven_dies, depth=2))
    even_hosts = Restriction("hosts of one size", lambda call: not call.topology.uneven_hosts)
    recipes = _on_first_use("regrouped", "parallel_recipes")
    register(Executor(Collective.ALLREDUCE, "parallel", recipes, restriction=even_hosts, depth=2))
    sums = Collective.ALLREDUCE, Collective.REDUCE, *REDUCE_SCATTERS
    for collective in *sums, *ALLGATHERS, Collective.BCAST, Collective.BARRIER:
        recipes = _on_first_use("hierarchical", "nested_recipes")
        register(Executor(collective, NESTED, recipes, depth=3))
    for collective in sums:
        recipes = _on_first_use("ordered_chain", "recipes")
        register(Executor(collective, "ordered_chain", recipes, depth=2, chains=True))
