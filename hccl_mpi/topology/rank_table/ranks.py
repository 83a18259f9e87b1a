"""The rule that all formats share: every rank from 0 up appears exactly once."""

from collections.abc import Sequence

from hccl_mpi.topology.rank_table.fields import MAX_RANKS, Field


def rank_order(entries: Sequence[Field]) -> list[int]:
    """For each rank in turn, the index of the entry with that `rank_id`."""
    found: dict[int, int] = {}
    for index, entry in enumerate(entries):
        rank = entry["rank_id"].integer(MAX_RANKS - 1)
        if found.setdefault(rank, index) != index:
            raise entry["rank_id"].problem(f"repeats rank {rank} of {entries[found[rank]].path}")
    for rank in range(len(entries)):
        if rank not in found:
            raise entries[found[max(found)]]["rank_id"].problem(
                f"is {max(found)} in a table of {len(entries)} ranks, and rank {rank} is missing"
            )
    return [found[rank] for rank in range(len(entries))]
