"""What `Comm.explain` returns."""

from dataclasses import dataclass, field

from mpi4py import MPI

from hccl_mpi.arguments.invocation import read_integer
from hccl_mpi.errors import BadValue, as_bad_value
from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.stats import stats_of
from hccl_mpi.runtime import gpus
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import ROOTED, Collective, block_count, collective_named


@dataclass(frozen=True)
class Explanation:
    """How a call would run, from `Comm.explain`. Print it to see all of it."""

    executor: str
    """Its name, as `algo=` takes it."""
    levels: tuple[str, ...]
    """The algorithm of each level, from inside a host outwards."""
    engine: str
    """The thread that runs it: "host" or "aicpu"."""
    link: str
    """Inside a host: "p2p", "shared_memory" or "single_copy"."""
    slice_bytes: int
    """How much of each block moves at a time."""
    lanes: int
    """How many slices are in flight."""
    reason: str
    """Why it was chosen."""
    gpu_path: str
    """For contiguous GPU arrays on all ranks, and an op with a GPU kernel: "staged" or "direct"."""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


@as_bad_value()
def explain(session: Session, name: str, nbytes: int, root: int, blocking: bool) -> Explanation:
    collective = collective_named(name)
    nbytes = read_integer("nbytes", nbytes)
    if not 0 <= nbytes < 1 << 62:
        raise BadValue(f"nbytes is {nbytes}, expected 0 to 2**62")
    root = read_integer("root", root) if collective in ROOTED else 0
    if not 0 <= root < session.size:
        message = f"root is {root}, expected 0 to {session.size - 1}"
        raise BadValue(message, error_class=MPI.ERR_ROOT)
    blocks = block_count(collective, session.size)
    longest = 0 if collective is Collective.BARRIER else -(-nbytes // blocks)
    size_class = lib.hccl_size_class(collective, session.size, longest)
    context = session.context
    decision = context.decide(context.call(collective, size_class, root))
    engine = session.engine(blocking)
    rows = {
        "engine": f"{engine.name}: {engine.reason}",
        "memory": f"shared memory is {session.describe_sharing()}",
    }
    why_staged = _why_staged(session, collective, longest)
    if lib.hccl_host_has_devices():
        rows["GPU buffers"] = gpus.describe_paths(session.options.gpu_path)
        rows["GPU path"] = (
            f"staged, because {why_staged}"
            if why_staged
            else "direct, if all ranks have GPU arrays with no gaps"
        )
    return Explanation(
        decision.executor.name,
        decision.levels,
        engine.name,
        str(decision.link),
        decision.slice_bytes,
        decision.lanes,
        decision.full_reason,
        "staged" if why_staged else "direct",
        "\n".join([str(decision), *(f"  {label:<12}{text}" for label, text in rows.items())]),
    )


def _why_staged(session: Session, collective: Collective, longest_block: int) -> str:
    if session.options.gpu_path != "direct":
        return "gpu_path is staged"
    signature = {"collective": collective, "op": lib.HCCL_NO_OP}
    if why := lib.hccl_why_not_direct(session.comm, signature, longest_block):
        return str(ffi.string(why).decode())
    return stats_of(session).direct_gpu_failure
