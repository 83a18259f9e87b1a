"""The collective part of tracing: all ranks open one file, and hosts align their clocks."""

import time

import numpy as np
from mpi4py import MPI

from hccl_mpi.errors import BadValue
from hccl_mpi.formatting import format_ranks
from hccl_mpi.observe import tracing
from hccl_mpi.observe.trace_file import TraceFile
from hccl_mpi.observe.tracing import Tracer
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.fabric import traffic_tag
from hccl_mpi.runtime.session import Session
from hccl_mpi.topology.object_allgather import allgather

CLOCK_PROBES = 8


def start_tracing(session: Session, comm: MPI.Intracomm, contexts: list[int], path: str) -> None:
    """Collective, for each communicator with no parent. A rank's first one starts its tracer."""
    running = tracing.current()
    file, trouble = running.file if running else None, ""
    try:
        file = file or TraceFile(path)
    except (OSError, ValueError) as error:
        trouble = f"which cannot be written: {getattr(error, 'strerror', error)}"
    if trouble := _first_trouble(allgather(comm, (trouble, file.identity if file else None))):
        if file and not running:
            file.close()
        raise BadValue(f"HCCL_MPI_TRACE is {path!r}, {trouble}", Result.OPEN_FILE_FAILURE)
    assert file is not None
    tracer = tracing.start(file)
    if len(set(allgather(comm, tracer.clock))) > 1:
        _align(tracer, session, comm, contexts)
    tracing.name_tracks(session.key, session.rank, session.size, comm.Get_name())


def _first_trouble(reports: list[tuple[str, str | None]]) -> str:
    if first := next((trouble for trouble, _ in reports if trouble), ""):
        ranks = [rank for rank, (trouble, _) in enumerate(reports) if trouble == first]
        return f"{first} (on {format_ranks(ranks)})"
    if apart := [rank for rank, report in enumerate(reports) if report != reports[0]]:
        return (
            f"which is another file on {format_ranks(apart)} than on rank 0; expected a shared one"
        )
    return ""


def _align(tracer: Tracer, session: Session, comm: MPI.Intracomm, contexts: list[int]) -> None:
    """Each host's first rank reads rank 0's clock, and trusts the quickest round trip."""
    members, fabric = session.fabric_ranks, session.family.fabric
    hosts = fabric.topology.subset(members).hosts
    leaders = [host[0] for host in hosts if host[0]]

    def send(peer: int) -> None:
        now = np.array(time.monotonic_ns() + tracer.offset_ns)
        fabric.data.Send(now, members[peer], traffic_tag(contexts[peer]))

    def receive(peer: int) -> int:
        fabric.data.Recv(told := np.array(0), members[peer], traffic_tag(contexts[session.rank]))
        return int(told)

    def probe() -> tuple[int, int]:
        asked = time.monotonic_ns()
        send(0)
        told, answered = receive(0), time.monotonic_ns()
        return answered - asked, told - (asked + answered) // 2

    offset = tracer.offset_ns
    if session.rank == 0:
        for leader in leaders:
            for _ in range(CLOCK_PROBES):
                receive(leader)
                send(leader)
    elif session.rank in leaders:
        _, offset = min(probe() for _ in range(CLOCK_PROBES))
    clocks = allgather(comm, (tracer.clock, offset))
    own_leader = next(host[0] for host in hosts if session.rank in host)
    tracer.clock, tracer.offset_ns = clocks[0][0], clocks[own_leader][1]
