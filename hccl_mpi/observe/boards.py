"""Gets the ranks' boards out of C."""

from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.whereabouts import Whereabouts

ALL_THERE_IS_TO_KNOW = (
    lib.HCCL_WANTS_STACKS | lib.HCCL_WANTS_STACKS_WITHOUT_GIL | lib.HCCL_WANTS_COLLECTIVE_CALLS
)


def take_whereabouts(text: Any, is_fresh: bool) -> Whereabouts | None:
    """It frees the text, which may be null."""
    if not text:
        return None
    try:
        return Whereabouts(ffi.string(text), is_fresh)
    finally:
        lib.hccl_free_text(text)


def surveyed_job(size: int) -> dict[int, Whereabouts]:
    is_fresh = ffi.new("bool *")
    found = (
        take_whereabouts(lib.hccl_surveyed_board(rank, is_fresh), is_fresh[0])
        for rank in range(size)
    )
    return {each.rank: each for each in found if each}
