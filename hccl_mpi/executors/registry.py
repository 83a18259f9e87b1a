"""Executors by collective and name. Dispatch, tests and the manual's table derive from this."""

from collections.abc import Callable, Mapping
from math import ceil

from hccl_mpi.executors.cost import Stage
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import Collective

# The algorithm, or family of algorithms, that is forced at each level.
Pins = Mapping[int, str]


class Recipe(NamedTuple):
    """One way for an executor to run one call. Making it costs no schedule."""

    levels: tuple[str, ...]
    parts: int
    multiple: int  # Scratch for one slice, in windows of one block.
    stages: tuple[Stage, ...]
    write: Callable[[ScheduleBuilder], None]
    follows_levels: bool = False  # It has a step for each level, and wastes no bytes on it.

    def schedule(self, call: Call, rank: int) -> ScheduleBuilder:
        schedule = ScheduleBuilder(call.collective, rank, call.size, call.root, self.parts)
        self.write(schedule)
        return schedule


class Restriction(NamedTuple):
    needs: str
    met: Callable[[Call], bool]


class Executor(NamedTuple):
    collective: Collective
    name: str
    recipes: Callable[[Call, Pins], list[Recipe]]
    in_order: bool | None = False  # It serves strict mode. With None, the verifier decides.
    restriction: Restriction | None = None
    depth: int = 1  # The most levels that it has.
    automatic: bool = True  # The cost model and the tuner may pick it.
    chains: bool = False  # It sums in rank order too, but passes the running total on.
    fewest_ranks: int = 1  # For it to be picked.

    def keeps_order(self, call: Call) -> bool:
        """Whether it may serve the call in strict mode."""
        return self.in_order is not False or (self.chains and not call.needs_one_pass)


_executors: dict[Collective, dict[str, Executor]] = {collective: {} for collective in Collective}


def clear() -> None:
    for by_name in _executors.values():
        by_name.clear()


def register(executor: Executor) -> None:
    if executor.name in _executors[executor.collective]:
        raise InputError(f"{executor.collective.method} already has an algorithm {executor.name!r}")
    _executors[executor.collective][executor.name] = executor


def names(collective: Collective) -> list[str]:
    return list(_executors[collective])


def executors(collective: Collective) -> list[Executor]:
    return list(_executors[collective].values())


def find(collective: Collective, name: str) -> Executor:
    if name not in _executors[collective]:
        raise InputError(
            f"{collective.method} has no executor {name!r}; it has {', '.join(names(collective))}",
            Result.NOT_FOUND,
        )
    return _executors[collective][name]


def multiple(call: Call, vectors: float) -> int:
    """The scratch multiple of a recipe that needs room for so many whole vectors."""
    return ceil(round(vectors * call.blocks, 6))
