"""Prove executors correct by running all ranks' schedules on symbols."""

import argparse
from collections.abc import Iterator, Sequence

from hccl_mpi.cli import add_load_argument
from hccl_mpi.cli._call_options import load_algorithms
from hccl_mpi.cli._shape_options import add_shape_arguments, shape_given, topology_from
from hccl_mpi.executors import Call, registry
from hccl_mpi.formatting import format_count
from hccl_mpi.result_codes import InputError
from hccl_mpi.rules import LARGE_CALL
from hccl_mpi.schedule.collectives import ROOTED, Collective, collective_named
from hccl_mpi.schedule.verifier import verify
from hccl_mpi.topology import Topology

MOST_RANKS = 512
SIZES = range(1, 18)
# A host for each rank, and a pod: even, round-robin and uneven.
SHAPES = (("aabb", None), ("abcabc", None), ("aaabbc", None), ("aabbccdd", "xxxxxxyy"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without a shape: 1 to 17 ranks on one host, and a few shapes of several hosts."
    parser.add_argument("collectives", nargs="*", metavar="collective", help="default: all")
    parser.add_argument("--executor", metavar="NAME", help="default: all")
    parser.add_argument("--root", type=int, help="default: the last rank")
    add_load_argument(parser)
    add_shape_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    load_algorithms(arguments)
    collectives = list(map(collective_named, arguments.collectives)) or list(Collective)
    executors = [
        executor
        for collective in collectives
        for executor in registry.executors(collective)
        if arguments.executor is None or executor.name == arguments.executor.lower()
    ]
    if not executors:
        known = sorted({name for collective in collectives for name in registry.names(collective)})
        raise InputError(
            f"--executor is {arguments.executor!r}, expected one of {', '.join(known)}"
        )
    topologies = _topologies(arguments)
    failed = False
    for executor in executors:
        label = f"{executor.collective.method} {executor.name}"
        verdicts = list(_verdicts(executor, topologies, arguments.root))
        failures = [diagnosis for diagnosis in verdicts if diagnosis]
        if failures:
            print(f"FAILED   {label} in {len(failures)} of {len(verdicts)} cases; {failures[0]}")
        elif verdicts:
            print(f"ok       {label}: {format_count(len(verdicts), 'case')}", flush=True)
        else:
            print(f"skipped  {label}: it cannot run on this shape")
        failed |= bool(failures)
    return int(failed)


def _topologies(arguments: argparse.Namespace) -> list[Topology]:
    if shape_given(arguments):
        topologies = [topology_from(arguments)]
    else:
        topologies = [Topology.single_host(size) for size in SIZES]
        topologies += [Topology.from_hosts(hosts, pods) for hosts, pods in SHAPES]
        topologies += [Topology.from_hosts("aaaaabbb", dies="xxxyyxxy")]
    size = max(topology.size for topology in topologies)
    if size > MOST_RANKS:
        raise InputError(f"the job has {size} ranks, expected at most {MOST_RANKS}")
    if arguments.root is not None and not 0 <= arguments.root < size:
        raise InputError(f"--root is {arguments.root}, expected 0 to {size - 1}")
    return [topology for topology in topologies if topology.size > (arguments.root or 0)]


def prove(call: Call, executor: registry.Executor, recipe: registry.Recipe) -> None:
    """Also holds the executor to what it declares: its scratch multiple and its order of sums."""
    schedules = [recipe.schedule(call, rank) for rank in range(call.size)]
    in_order = call.strict or bool(executor.in_order) or executor.chains
    scratch = verify(schedules, in_order, chains=executor.chains)
    if scratch > recipe.multiple * recipe.parts:
        raise InputError(
            f"it needs {scratch} chunks of scratch, but declares {recipe.multiple * recipe.parts}"
        )


def _recipes(call: Call, executor: registry.Executor) -> list[registry.Recipe]:
    """Some are offered only for long vectors."""
    short = executor.recipes(call, {})
    known = {(each.levels, each.parts) for each in short}
    long = executor.recipes(call._replace(nbytes=LARGE_CALL), {})
    return short + [each for each in long if (each.levels, each.parts) not in known]


def _verdicts(
    executor: registry.Executor, topologies: Sequence[Topology], root: int | None
) -> Iterator[str]:
    """One for each case: what is wrong, or nothing."""
    for topology in topologies:
        call = Call(executor.collective, topology, 0, topology.size - 1 if root is None else root)
        if executor.restriction and not executor.restriction.met(call):
            continue
        case = f"with hosts of {','.join(map(str, topology.host_partition.sizes))} ranks"
        case += f" and root {call.root}" if call.collective in ROOTED else ""
        try:
            for recipe in _recipes(call, executor):
                prove(call, executor, recipe)
            yield ""
        except InputError as problem:
            yield f"{case}: {problem}"
