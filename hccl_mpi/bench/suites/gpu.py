"""Blocking collectives of GPU arrays, against copying them through the host by hand."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hccl_mpi.bench.cases import Case
from hccl_mpi.bench.comparison import Bench, Side, mpis_own, running_here
from hccl_mpi.bench.cuda import Gpu, GpuVector
from hccl_mpi.bench.inputs import Array
from hccl_mpi.bench.results import COPY_SIDE, MPI_SIDE, Row
from hccl_mpi.bench.stopwatch import Contender
from hccl_mpi.bench.workload import Workload
from hccl_mpi.schedule.collectives import Collective

Copy = tuple[int, int, int]  # To, from and bytes.


class GpuWorkload(Workload):
    """Its own arrays are pinned, and each has a twin on the GPU. Results are read from there."""

    def __init__(self, case: Case, rank: int, gpu: Gpu) -> None:
        super().__init__(case, rank, gpu.pinned_empty)
        self.gpu = gpu
        self._twins = []  # The host's address, the GPU's, and their bytes.
        for array, nbytes in (
            (self.rows, len(self.rows) * self.rows.strides[0] if self.rows.size else 0),
            (self.output, self.output.nbytes),
        ):
            self._twins.append((array.ctypes.data, gpu.allocate(nbytes, self), nbytes))

    def for_case(self, case: Case) -> "GpuWorkload":
        return GpuWorkload(case, self.rank, self.gpu)

    def twin_of(self, array: Array) -> int:
        for host, device, nbytes in self._twins:
            if 0 <= array.ctypes.data - host < nbytes:
                return int(device + array.ctypes.data - host)
        return 0

    def on_gpu(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self.on_gpu(each) for each in argument]
        is_array = isinstance(argument, np.ndarray)
        return GpuVector(self.twin_of(argument), argument) if is_array else argument

    def _upload(self) -> None:
        for host, device, nbytes in self._twins:
            self.gpu.copy(device, host, nbytes)

    def rewrite(self) -> None:
        """It follows `spoil` too."""
        super().rewrite()
        self._upload()

    def is_right(self) -> bool:
        for host, device, nbytes in self._twins:
            self.gpu.copy(host, device, nbytes)
        return super().is_right()

    def copies_by_hand(self, call: int) -> tuple[Copy, Copy]:
        """Only what MPI reads is copied before a call, and only what it writes afterwards."""
        read, written = self._inputs[call], self.result_of(call)
        if self.case.collective is Collective.BCAST and self.rank == self.case.root:
            written = written[:0]
        return (
            (read.ctypes.data, self.twin_of(read), read.nbytes),
            (self.twin_of(written), written.ctypes.data, written.nbytes),
        )


def run(bench: Bench, cases: Iterable[Case], gpu: Gpu) -> Iterator[Row]:
    for case in cases:
        yield from _measure(bench, GpuWorkload(case, bench.watch.world.rank, gpu))


def _measure(bench: Bench, workload: GpuWorkload) -> Iterator[Row]:
    case, comms = workload.case, [each.comm for each in bench.configurations]
    batch = [tuple(map(workload.on_gpu, arguments)) for arguments in workload.arguments()]
    ours = [
        Side(
            name,
            Contender(getattr(comm, case.collective.method), batch, workload.rewrite),
            workload,
        )
        for name, comm, *_ in bench.configurations
    ]
    on_host = mpis_own(MPI_SIDE, bench.watch.world, workload), *(p(workload) for p in bench.peers)
    others = [*map(_through_host, filter(None, on_host)), _device_copy(workload)]
    direct_before = [comm.stats().direct_gpu_calls for comm in comms]
    with running_here(bench.watch, comms):
        rows = bench.compare(ours, others, suite="collectives", **case.labels)
    for row, configuration, before in zip(rows, bench.configurations, direct_before, strict=True):
        row = configuration.annotated(row, case)
        is_direct = configuration.comm.stats().direct_gpu_calls > before
        yield replace(row, executor="direct", link="gpu") if is_direct else row


def _through_host(on_host: Side) -> Side:
    workload = on_host.workload
    assert isinstance(workload, GpuWorkload)
    copy, collective = workload.gpu.copy, on_host.contender.call

    def call(before: Copy, after: Copy, arguments: tuple[Any, ...]) -> None:
        copy(*before)
        collective(*arguments)
        copy(*after)

    batch = [
        (*workload.copies_by_hand(index), arguments)
        for index, arguments in enumerate(on_host.contender.batch)
    ]
    return on_host._replace(contender=Contender(call, batch, workload.rewrite))


def _device_copy(workload: GpuWorkload) -> Side:
    """Every rank copies the whole vector within its GPU, all at the same time."""
    gpu, nbytes = workload.gpu, workload.case.nbytes
    copy = gpu.allocate(nbytes, workload), gpu.allocate(nbytes, workload), nbytes
    return Side(COPY_SIDE, Contender(gpu.copy, [copy] * len(workload.rows)))
