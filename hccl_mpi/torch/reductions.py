"""torch's reduce ops in terms of MPI's."""

from collections.abc import Callable
from typing import Any

import torch
from mpi4py import MPI
from torch.distributed import ReduceOp

from hccl_mpi.api import collectives
from hccl_mpi.errors import BadOp
from hccl_mpi.torch.tensors import REDUCIBLE, Tensor, buffer_of, finish_copies, readable

AVG = ReduceOp.AVG
_OPS = {
    ReduceOp.SUM: MPI.SUM,
    AVG: MPI.SUM,
    ReduceOp.PRODUCT: MPI.PROD,
    ReduceOp.MIN: MPI.MIN,
    ReduceOp.MAX: MPI.MAX,
    ReduceOp.BAND: MPI.BAND,
    ReduceOp.BOR: MPI.BOR,
    ReduceOp.BXOR: MPI.BXOR,
}


def translate(kind: Any, dtype: Any) -> MPI.Op:
    """An average is bound as a sum."""
    op = _OPS.get(kind)
    if op is None or dtype not in REDUCIBLE or (dtype is torch.bool and kind == AVG):
        raise BadOp(f"hccl_mpi has no {kind.name} of {dtype}")
    return op


class SparseSum:
    """It takes several calls, since no rank knows how much the others have."""

    def __init__(self, tensor: Tensor, kind: Any) -> None:
        if kind != ReduceOp.SUM:
            raise BadOp(f"the op is {kind.name}, but sparse tensors have only SUM")
        self._tensor, self._own = tensor, tensor.detach().coalesce().cpu()

    def run(self, call: Callable[..., None], size: int) -> None:
        """`call` runs a collective, given its form and arguments."""
        own, rows = self._own, torch.empty(size, dtype=torch.int64, device="cpu")
        call(collectives.Allgather, buffer_of(rows.new_tensor(len(own.values()))), buffer_of(rows))

        def gathered(part: Tensor) -> Tensor:
            whole = part.new_empty((int(rows.sum()), *part.shape[1:]))
            counts = (rows * part.shape[1:].numel()).tolist()
            call(collectives.Allgatherv, buffer_of(readable(part)), [buffer_of(whole), counts])
            return whole

        indices, values = gathered(own.indices().T).T, gathered(own.values())
        total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True)
        with torch.inference_mode(self._tensor.is_inference()), torch.no_grad():
            self._tensor.copy_(total.coalesce().to(self._tensor.device))
        finish_copies(self._tensor)
