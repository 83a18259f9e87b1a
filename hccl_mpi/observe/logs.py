"""What HCCL_ENTRY_LOG_ENABLE and HCCL_DEBUG_CONFIG write, through the logger "hccl_mpi"."""

import sys
from typing import TYPE_CHECKING, Any

from hccl_mpi.native import ffi
from hccl_mpi.observe.signatures import Signature

if TYPE_CHECKING:
    from hccl_mpi.selection import Decision


class _Logger:
    """Stands for `logging.getLogger("hccl_mpi")`, so that a silent job does not import logging."""

    def __getattr__(self, name: str) -> Any:
        try:
            import logging
        except (ImportError, OSError):  # Python is ending, or has no file descriptor left.
            return _print
        return getattr(logging.getLogger("hccl_mpi"), name)


def _print(message: str, *values: object) -> None:
    """What logging does when nobody has configured it."""
    print(message % values, file=sys.stderr)


logger = _Logger()


def open_logs() -> None:
    """Whoever sets one of the variables wants to see the lines, without configuring logging."""
    import logging

    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("hccl_mpi: %(message)s"))
        logger.addHandler(handler)


def log_entry(rank: int, signature: Any) -> None:
    logger.info("rank %d: Entry-Hccl%s", rank, Signature.of(signature))


def log_resources(topics: frozenset[str], rank: int, description: str) -> None:
    if "resource" in topics:
        logger.info("rank %d: RESOURCE %s", rank, description)


def log_plan(topics: frozenset[str], rank: int, decision: "Decision", plan: bytes) -> None:
    if "alg" in topics:
        logger.info("rank %d: ALG %s", rank, decision)
    header = ffi.from_buffer("hccl_plan *", plan)
    name = f"{decision.call.collective.method} by {decision.executor.name}"
    if "task" in topics:
        counts = header.round_count, header.message_count, header.fold_count
        logger.info(
            "rank %d: TASK %s: %d rounds, %d messages, %d folds a slice", rank, name, *counts
        )
    if "resource" in topics:
        slots = f"{header.slots} scratch slots in each of {header.lanes} lanes"
        peers = _describe_peers(decision, rank)
        log_resources(topics, rank, f"{name}: a plan of {len(plan)} bytes, {slots}; {peers}")


def _describe_peers(decision: "Decision", rank: int) -> str:
    from hccl_mpi.topology.matcher import peers_by_link

    exchanges = decision.schedule(rank).exchanges
    ranks = (transfer.peer for each in exchanges for transfer in (*each.sends, *each.receives))
    peers = peers_by_link(decision.call.topology, rank, ranks)
    return f"peers {list(peers.same_host)} on this host, {list(peers.network)} over the network"
