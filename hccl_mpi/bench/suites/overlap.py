"""The overlap suite: what the AICPU engine hides, and what it costs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.comparison import Bench, Configuration, Side, calling, row_of, running_here
from hccl_mpi.bench.plain import is_plain, request_class, unobserved
from hccl_mpi.bench.results import MPI_SIDE, Row
from hccl_mpi.bench.stopwatch import FEWEST_ROUNDS, Contender, Stopwatch, Timing
from hccl_mpi.bench.workload import Workload
from hccl_mpi.schedule.collectives import Collective

OVERLAPPED_BYTES = 16 << 20
GRAPH_CALLS = 20
GRAPH_BYTES = 32
GRAPH_BATCH = 10
SETTLING_SECONDS = 0.1


def run(bench: Bench, sizes: Sequence[int]) -> Iterator[Row]:
    for ours in bench.configurations:
        measurements: list[Callable[[Bench, Configuration], Row]] = [
            *(partial(_start_and_wait, nbytes=size) for size in sizes),
            *(_left_to_wait, _graph, _idle),
        ]
        for measure in measurements:
            with running_here(bench.watch, [ours.comm]):
                row = measure(bench, ours)
            yield row


def _workloads(ours: Configuration, nbytes: int) -> tuple[Workload, Workload]:
    """Ours and MPI's."""
    plain = Workload(Case(Collective.ALLREDUCE, ours.comm.size, nbytes), ours.comm.rank)
    return ours.version_of(plain), plain


def _starting(name: str, comm: MPI.Intracomm, workload: Workload) -> Side:
    side = calling(name, comm, workload)
    return side._replace(contender=replace(side.contender, call=comm.Iallreduce, waits=True))


def _start_and_wait(bench: Bench, ours: Configuration, nbytes: int) -> Row:
    own, plain = _workloads(ours, nbytes)
    others = [calling("blocking", ours.comm, own), _starting(MPI_SIDE, bench.watch.world, plain)]
    labels = {"suite": "overlap", "call": "Iallreduce + Wait", "nbytes": own.case.nbytes}
    return bench.compare([_starting(ours.name, ours.comm, own)], others, **labels)[0]


def _left_to_wait(bench: Bench, ours: Configuration) -> Row:
    """Each side sleeps for twice its own blocking time."""
    watch = bench.watch
    own, plain = _workloads(ours, OVERLAPPED_BYTES)
    sides = [("hccl_mpi", ours.comm, own), (MPI_SIDE, watch.world, plain)]
    blocking = watch.race([calling(*side).contender for side in sides])
    samples: list[list[Any]] = [[], []]
    wrong = set()
    for turn in range(watch.rounds or FEWEST_ROUNDS):
        for index in (turn % 2, 1 - turn % 2):
            name, comm, workload = sides[index]
            samples[index].append(_sleep_between(watch, comm, workload, blocking[index].seconds))
            if bench.checks and not watch.everywhere(workload.is_right()):
                wrong.add(name)
    starts = Timing.of([start for start, _ in samples[0]])
    waits = [Timing.of([wait for _, wait in each]) for each in samples]
    figures = {
        "% of blocking": 100 * waits[0].seconds / blocking[0].seconds,
        "MPI's %": 100 * waits[1].seconds / blocking[1].seconds,
        "% in the start": 100 * starts.seconds / blocking[0].seconds,
    }
    return row_of(
        waits[0],
        {MPI_SIDE: waits[1]},
        suite="overlap",
        call="Wait after a sleep",
        nbytes=own.case.nbytes,
        configuration=ours.name,
        checked=bench.checks,
        wrong=sorted(wrong),
        figures=figures,
    )


def _sleep_between(
    watch: Stopwatch, comm: MPI.Intracomm, workload: Workload, blocking_seconds: float
) -> Any:
    """The longest time of any rank in Iallreduce, and in Wait."""
    arguments = workload.arguments()[0]
    workload.spoil()
    workload.rewrite()
    wait = request_class(plain=is_plain(comm)).Wait
    with unobserved() if is_plain(comm) else nullcontext():
        watch.meet()
        before = time.perf_counter()
        request = comm.Iallreduce(*arguments)
        started = time.perf_counter()
        time.sleep(2 * blocking_seconds)
        woken = time.perf_counter()
        wait(request)
        ended = time.perf_counter()
    return watch.gather([started - before, ended - woken]).max(axis=0)


def _graph(bench: Bench, ours: Configuration) -> Row:
    own, plain = _workloads(ours, GRAPH_BYTES)

    def in_a_row(name: str, comm: Any, workload: Workload) -> Side:
        batch = [(comm.Allreduce, workload.arguments()[:GRAPH_CALLS])] * GRAPH_BATCH
        contender = Contender(_call_each, batch, workload.rewrite, is_plain=is_plain(comm))
        return Side(name, contender, workload)

    stream = ours.comm.stream()
    with stream.capture() as graph:
        _call_each(stream.Allreduce, own.arguments()[:GRAPH_CALLS])
    replay = Side(ours.name, Contender(graph.replay, [()] * GRAPH_BATCH, own.rewrite), own)
    others = [
        in_a_row(f"{GRAPH_CALLS} calls", ours.comm, own),
        in_a_row(MPI_SIDE, bench.watch.world, plain),
    ]
    labels = {"call": "Graph.replay", "variant": f"{GRAPH_CALLS} x Allreduce"}
    return bench.compare([replay], others, suite="overlap", nbytes=GRAPH_BYTES, **labels)[0]


def _call_each(method: Any, calls: list[tuple[Any, ...]]) -> None:
    for arguments in calls:
        method(*arguments)


def _idle(bench: Bench, ours: Configuration) -> Row:
    """The CPU time of the whole process, so of MPI's threads too, while the program sleeps."""
    ours.comm.Iallreduce(MPI.IN_PLACE, np.zeros(1 << 18)).Wait()
    time.sleep(SETTLING_SECONDS)
    began, used = time.perf_counter(), time.process_time()
    time.sleep(bench.watch.budget)
    used, slept = time.process_time() - used, time.perf_counter() - began
    busiest, share = bench.watch.gather([used, used / slept]).max(axis=0).tolist()
    figures = {"% of a core": 100 * share}
    return Row(
        "overlap", "CPU while idle", 0, busiest, {}, configuration=ours.name, figures=figures
    )
