"""What `Comm.explain` returns."""

import operator
from dataclasses import dataclass, field

from hccl_mpi.arguments.calls import check_root
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.native import lib
from hccl_mpi.result_codes import InputError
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
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def explain(session: Session, name: str, nbytes: int, root: int, blocking: bool) -> Explanation:
    try:
        collective = collective_named(name)
    except InputError as problem:
        raise BadValue.of(problem) from None
    try:
        nbytes = operator.index(nbytes)
    except TypeError:
        raise BadType(f"nbytes is {nbytes!r:.80}, expected an integer") from None
    if not 0 <= nbytes < 1 << 62:
        raise BadValue(f"nbytes is {nbytes}, expected 0 to 2**62")
    root = check_root(root, session.size) if collective in ROOTED else 0
    blocks = block_count(collective, session.size)
    longest = 0 if collective is Collective.BARRIER else -(-nbytes // blocks)
    size_class = lib.hccl_size_class(collective, session.size, longest)
    context = session.plans.context
    decision = context.decide(context.call(collective, size_class, root))
    engine = session.setup.blocking_engine if blocking else session.setup.nonblocking_engine
    rows = {
        "engine": f"{engine.name}: {engine.reason}",
        "memory": f"shared memory is {session.setup.describe_sharing()}",
    }
    return Explanation(
        decision.executor.name,
        decision.levels,
        engine.name,
        str(decision.link),
        decision.slice_bytes,
        decision.lanes,
        decision.full_reason,
        "\n".join([str(decision), *(f"  {label:<12}{text}" for label, text in rows.items())]),
    )
