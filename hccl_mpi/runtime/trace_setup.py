"""The collective part of tracing: all ranks open one file, and hosts align their clocks."""

from mpi4py import MPI

from hccl_mpi.errors import BadValue
from hccl_mpi.formatting import format_ranks
from hccl_mpi.observe import tracing
from hccl_mpi.observe.trace_file import TraceFile
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime import profiling
from hccl_mpi.runtime.clocks import agree_on_offset
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.session import Session
from hccl_mpi.topology.object_allgather import allgather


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
    if watchdog.job_watch:
        profiling.start_recording(watchdog.job_watch.fabric)
    if len(set(clocks := allgather(comm, tracer.clock))) > 1:
        tracer.offset_ns = agree_on_offset(session, comm, contexts, tracer.offset_ns)
        tracer.clock = clocks[0]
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
