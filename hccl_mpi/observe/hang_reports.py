"""The reports on a job that stands still."""

from typing import NamedTuple

from hccl_mpi.formatting import printable
from hccl_mpi.observe.deadlocks import Job
from hccl_mpi.observe.mistakes import find_cause
from hccl_mpi.observe.rank_lines import describe_ranks
from hccl_mpi.observe.sites import Symbols


class DeadlockReport(NamedTuple):
    text: str
    culprits: list[int]


def report_deadlock(job: Job, dead: set[int], symbols: Symbols) -> DeadlockReport:
    cause = find_cause(job, dead)
    hints = (f"  {printable(hint)}" for hint in cause.hints)
    lines = f"deadlock: {cause.headline}", *describe_ranks(job, dead, symbols), *hints
    return DeadlockReport("\n".join(lines), cause.ranks)
