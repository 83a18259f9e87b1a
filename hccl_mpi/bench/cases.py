"""What one cell of the benchmark calls, in nccl-tests' conventions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.schedule.collectives import REDUCING, Collective, block_count

C = Collective
STANDARD_SIZES = (32, 1 << 10, 32 << 10, 1 << 20, 32 << 20)
STANDARD_COLLECTIVES = (
    *(C.ALLREDUCE, C.REDUCE, C.BCAST, C.SCATTER),
    *(C.ALLGATHER, C.REDUCE_SCATTER_BLOCK, C.ALLTOALL),
)


@dataclass(frozen=True)
class Case:
    collective: Collective
    ranks: int
    wanted_bytes: int  # Of the whole vector: all blocks together.
    dtype_name: str = "float32"
    op: str = "SUM"
    root: int = 0
    in_place: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.dtype_name != "bfloat16":
            return np.dtype(self.dtype_name)
        try:
            import ml_dtypes
        except ImportError:
            raise InputError("bfloat16 needs the package ml_dtypes", Result.NOT_FOUND) from None
        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16

    @property
    def blocks(self) -> int:
        return block_count(self.collective, self.ranks)

    @property
    def count(self) -> int:
        """Elements in a block: rounded down, but at least one unless none are wanted."""
        if self.collective is C.BARRIER or not self.wanted_bytes:
            return 0
        return max(1, self.wanted_bytes // self.dtype.itemsize // self.blocks)

    @property
    def nbytes(self) -> int:
        return self.count * self.blocks * self.dtype.itemsize

    @property
    def bus_bytes(self) -> float:
        """Divided by the time, this is the bus bandwidth."""
        others = (self.ranks - 1) / self.ranks
        if self.collective is C.ALLREDUCE:
            return 2 * others * self.nbytes
        return self.nbytes * (others if self.blocks > 1 else 1)

    @property
    def labels(self) -> dict[str, Any]:
        """For its row of results."""
        words = [self.dtype_name] * (self.collective is not C.BARRIER)
        words += [self.op.lower()] * (self.collective in REDUCING)
        words += [f"root {self.root}"] * bool(self.root) + ["in place"] * self.in_place
        return {"call": self.collective.method, "variant": " ".join(words), "nbytes": self.nbytes}


def has_op(dtype_name: str, op: str) -> bool:
    """As in the MPI standard."""
    if dtype_name == "bool":
        return op in ("LAND", "LOR", "LXOR")
    if dtype_name.startswith("complex"):
        return op in ("SUM", "PROD")
    return "int" in dtype_name or op in ("SUM", "PROD", "MAX", "MIN")
