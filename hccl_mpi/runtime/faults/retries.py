"""Gives a call that has timed out further tries, as HCCL_OP_RETRY_ENABLE asks.

The transports lose nothing, so a try takes the call up where it stopped. That needs no agreement
among the ranks, and no input that is still intact.
"""

from collections.abc import Iterable

from hccl_mpi.observe.logs import logger
from hccl_mpi.runtime.faults.monitored import Monitored


class Retries:
    """Those of one stall."""

    def __init__(self) -> None:
        self.count = 0
        self.extra_seconds = 0.0  # Beyond the timeout.

    def grant(self, session: Monitored, missing: Iterable[int], cause: str) -> bool:
        options, topology = session.options, session.context.topology
        # Among several hosts, a rank of this one is missed by the others too.
        levels = (topology.level_between(session.rank, rank) for rank in missing)
        level = max([int(topology.host_count > 1), *levels])
        if level not in options.retry_levels or self.count == options.retry_limits.most:
            return False
        self.note(session, self.count + 1, cause)
        return True

    def note(self, session: Monitored, count: int, cause: str) -> None:
        """Of the try with this number, which any rank may have granted."""
        most, hold, interval = session.options.retry_limits
        if count > self.count:
            self.count = count
            self.extra_seconds = (
                hold + (count - 1) * interval + count * (session.options.timeout or 0)
            )
            logger.warning("rank %d: retry %d of %d: %s", session.rank, count, most, cause)
