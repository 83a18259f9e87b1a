"""Says what is wrong with a batch of transfers."""

from typing import Any, NamedTuple

from hccl_mpi.formatting import format_ranks
from hccl_mpi.native.elements import element_name, element_size
from hccl_mpi.schedule.collectives import Batch


class End(NamedTuple):
    rank: int
    nbytes: int
    dtype: int

    @property
    def amount(self) -> str:
        if not self.nbytes:
            return "nothing"
        return f"{self.nbytes // element_size(self.dtype)} {element_name(self.dtype)}"


def describe_disagreement(name: Batch, own: End, other: End, sending: bool, number: int) -> str:
    sender, receiver = (own, other) if sending else (other, own)
    return (
        f"{name.method}: rank {sender.rank} sends {sender.amount} "
        f"where rank {receiver.rank} receives {receiver.amount} "
        f"({'sends' if sending else 'receives'}[{number}] of rank {own.rank})"
    )


def describe_mismatch(rank: int, found: Any) -> str:
    """`found` is an `hccl_transfer_mismatch`."""
    own = End(rank, found.own.bytes, found.own.dtype)
    other = End(found.peer, found.theirs.bytes, found.theirs.dtype)
    return describe_disagreement(Batch(found.collective), own, other, found.sending, found.number)


def describe_wait(name: Batch, rank: int, seconds: float, peers: list[int], absent: bool) -> str:
    what = "to list the other end of a transfer" if absent else "to finish a transfer"
    return f"rank {rank} waited {seconds:.1f} s in {name.method} for {format_ranks(peers)} {what}"
