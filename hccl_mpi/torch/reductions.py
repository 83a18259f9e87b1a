"""torch's reduce ops in terms of MPI's."""

from functools import partial
from typing import Any

import torch
from mpi4py import MPI
from torch.distributed import ReduceOp

from hccl_mpi.api.comm import Comm
from hccl_mpi.errors import BadOp
from hccl_mpi.torch.tensors import REDUCIBLE, Step, Tensor, TensorBuffer, readable

_AVG = ReduceOp.AVG
_OPS = {
    ReduceOp.SUM: MPI.SUM,
    _AVG: MPI.SUM,
    ReduceOp.PRODUCT: MPI.PROD,
    ReduceOp.MIN: MPI.MIN,
    ReduceOp.MAX: MPI.MAX,
    ReduceOp.BAND: MPI.BAND,
    ReduceOp.BOR: MPI.BOR,
    ReduceOp.BXOR: MPI.BXOR,
}


def translate(op: Any, result: Tensor, size: int, after: list[Step]) -> MPI.Op:
    """An average is a sum, which a step in `after` divides before the others run."""
    kind, dtype = op.op, result.dtype
    if kind not in _OPS or dtype not in REDUCIBLE:
        raise BadOp(f"hccl_mpi has no {kind.name} of {dtype}")
    if kind == _AVG:
        if dtype is torch.bool:
            raise BadOp(f"hccl_mpi has no AVG of {dtype}")
        rounding = None if dtype.is_floating_point or dtype.is_complex else "trunc"
        after.insert(0, partial(result.data.div_, size, rounding_mode=rounding))
    return _OPS[kind]


def sum_sparse(comm: Comm, tensor: Tensor, op: Any) -> None:
    """It blocks, since no rank knows how much the others have."""
    if op.op != ReduceOp.SUM:
        raise BadOp(f"the op is {op.op.name}, but sparse tensors have only SUM")
    own = tensor.detach().coalesce()
    rows = torch.empty(comm.size, dtype=torch.int64)
    comm.Allgather(TensorBuffer(torch.tensor([len(own.values())])), TensorBuffer(rows))

    def gathered(part: Tensor) -> Tensor:
        whole = part.new_empty((int(rows.sum()), *part.shape[1:]))
        counts = (rows * part.shape[1:].numel()).tolist()
        comm.Allgatherv(TensorBuffer(readable(part)), [TensorBuffer(whole), counts])
        return whole

    indices, values = gathered(own.indices().T).T, gathered(own.values())
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True)
    with torch.no_grad():
        tensor.copy_(total.coalesce())
