"""One rank's buffers and arguments for a batch of calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.bench import inputs
from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.inputs import Array
from hccl_mpi.schedule.collectives import (
    REDUCING,
    ROOTED,
    Collective,
    input_blocks,
    output_blocks,
)

C = Collective
LONGEST_BATCH = 200
BATCH_BYTES = 512 << 10
CACHE_LINE = 64
_SCATTERS = (C.SCATTER, C.SCATTERV)
_GATHERS = (C.GATHER, C.GATHERV, C.ALLGATHER, C.ALLGATHERV)
_COUNTED_SEND = (C.SCATTERV, C.ALLTOALLV)
_COUNTED_RECEIVE = (C.GATHERV, C.ALLGATHERV, C.ALLTOALLV)


class Workload:
    """Every call of the batch has an input of its own, so none sends what a peer has cached."""

    def __init__(self, case: Case, rank: int, empty: Callable[..., Array] = np.empty) -> None:
        self.case, self.rank = case, rank
        collective, count = case.collective, case.count
        reads = input_blocks(collective, rank, case.ranks, case.root)
        self._writes = output_blocks(collective, rank, case.ranks, case.root)
        at_work = rank == case.root or collective not in ROOTED
        self.in_place = collective is C.BCAST or (case.in_place and at_work)
        self._period = inputs.input_period(case, rank, reads[0] if reads else 0)

        whole = case.blocks * count
        length = whole if self.in_place else len(reads) * count
        line = CACHE_LINE // case.dtype.itemsize
        batch = max(1, min(LONGEST_BATCH, BATCH_BYTES // max(1, case.nbytes)))
        self.rows = empty((batch, -(-length // line) * line), case.dtype)[:, :length]
        start = rank * count if self.in_place and collective in _GATHERS else 0
        self._inputs = self.rows[:, start : start + len(reads) * count]
        # Exscan's rank 0 has no result, but must still pass a buffer.
        results = 1 if collective is C.EXSCAN else len(self._writes)
        self.output = empty(0 if self.in_place else results * count, case.dtype)

    def for_case(self, case: Case) -> "Workload":
        return Workload(case, self.rank)

    def rewrite(self) -> None:
        inputs.fill(self._inputs[0], self._period)
        self._inputs[1:] = self._inputs[0]

    def spoil(self) -> None:
        """So that an earlier call's result cannot pass for the next one's."""
        spoiled = self.rows if self.in_place else self.output
        spoiled.view(np.uint8)[...] = 0xFF if spoiled.dtype != bool else 0

    def result_of(self, call: int) -> Array:
        result: Array = self.rows[call] if self.in_place else self.output
        if self.in_place and self.case.collective in _SCATTERS:
            result = result[self.rank * self.case.count :]
        return result[: len(self._writes) * self.case.count]

    def is_right(self) -> bool:
        """After the first call of the batch has run."""
        case, count, result = self.case, self.case.count, self.result_of(0)
        return all(
            inputs.repeats(
                result[index * count : (index + 1) * count],
                inputs.output_period(case, self.rank, block),
            )
            for index, block in enumerate(self._writes)
        )

    def arguments(self, op: MPI.Op | None = None, view: Any = None) -> list[tuple[Any, ...]]:
        """For each call, as a program would write them. `view` is a dtype to pass the data as."""
        rows, output = self.rows, self.output
        if view:
            rows, output = rows.view(view), output.view(view)
        return [self._arguments(row, output, op or getattr(MPI, self.case.op)) for row in rows]

    def _arguments(self, row: Array, output: Array, op: MPI.Op) -> tuple[Any, ...]:
        case, collective = self.case, self.case.collective
        if collective is C.BARRIER:
            return ()
        if collective is C.BCAST:
            return row, case.root
        send: Any = row
        receive: Any = output
        if self.in_place:
            send, receive = (row, MPI.IN_PLACE) if collective in _SCATTERS else (MPI.IN_PLACE, row)
        elif collective in ROOTED and self.rank != case.root:
            send, receive = (None, output) if collective in _SCATTERS else (row, None)
        counts = [case.count] * case.ranks
        if collective in _COUNTED_SEND and isinstance(send, np.ndarray):
            send = [send, counts]
        if collective in _COUNTED_RECEIVE and isinstance(receive, np.ndarray):
            receive = [receive, counts]
        return (
            *(send, receive),
            *([counts] if collective is C.REDUCE_SCATTER else []),
            *([op] if collective in REDUCING else []),
            *([case.root] if collective in ROOTED else []),
        )
