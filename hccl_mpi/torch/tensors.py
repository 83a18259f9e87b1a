"""Turns tensors into buffers. They are used where they lie, unless they are strided or overlap."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from mpi4py import MPI
from torch.utils.dlpack import to_dlpack

from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.native.elements import KERNEL_TYPES
from hccl_mpi.result_codes import Result

Tensor = Any
Step = Callable[[], object]

REDUCIBLE = frozenset(getattr(torch, name) for name in KERNEL_TYPES)
_PLAIN_CLASSES = torch.Tensor, torch.nn.Parameter
_DLPACK_CPU = 1, 0


class TensorBuffer:
    """`Tensor.__dlpack__` is slow and refuses parameters, and after `Tensor.numpy` FSDP could not
    free the storage."""

    __slots__ = "owners", "tensor"

    def __init__(self, tensor: Tensor, owners: object = None) -> None:
        self.tensor = tensor if tensor.dtype in REDUCIBLE else as_bytes(tensor)
        self.owners = owners

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.detach().__dlpack__(**options) if options else to_dlpack(self.tensor)


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def checked(tensor: Tensor) -> Tensor:
    if type(tensor) not in _PLAIN_CLASSES:
        if hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
            return checked(tensor.trigger_wait())
        if tensor.numel() and tensor.is_cpu and not tensor.data_ptr():
            raise BadType(f"the tensor is a {type(tensor).__name__}, expected one with memory")
    if not tensor.is_cpu:
        raise BadValue(
            f"the tensor is on {tensor.device}, but hccl_mpi takes only CPU tensors. Give others "
            'a group of their own, such as new_group(backend="nccl")',
            Result.NOT_SUPPORT,
        )
    if tensor.layout is not torch.strided:
        message = f"the tensor has the layout {tensor.layout}; only all_reduce takes sparse_coo"
        raise BadType(message, Result.NOT_SUPPORT)
    return tensor


def readable(tensor: Tensor) -> Tensor:
    """With its values side by side in C order."""
    tensor = checked(tensor)
    return tensor if _is_dense(tensor) else _dense_copy(tensor)


def writable(tensor: Tensor, after: list[Step], is_read: bool = False) -> Tensor:
    """Likewise. If that takes a copy, a step in `after` writes it back."""
    tensor = checked(tensor)
    return tensor if _is_dense(tensor) else stand_in(tensor, after, is_read)


def stand_in(tensor: Tensor, after: list[Step], is_read: bool = False) -> Tensor:
    copy = _dense_copy(tensor) if is_read else torch.empty(tensor.shape, dtype=tensor.dtype)
    after.append(partial(tensor.data.copy_, copy))
    return copy


def apart(source: Tensor, targets: Sequence[Tensor]) -> Tensor:
    """`source`, or a copy if it shares memory with a target."""
    start, stop = _bounds(source)
    meets = any(low < stop and start < high for low, high in map(_bounds, targets))
    return _dense_copy(source) if meets else source


def is_block(part: Tensor, whole: Tensor, index: int) -> bool:
    return bool(part.data_ptr() == whole.data_ptr() + index * part.nbytes)


def writable_list(tensors: Sequence[Tensor], after: list[Step]) -> list[Tensor]:
    dense = [writable(each, after) for each in tensors]
    bounds = sorted(_bounds(each) for each in dense if each.numel())
    if any(start < stop for (_, stop), (start, _) in pairwise(bounds)):
        first: list[Step] = []
        dense = [stand_in(each, first) for each in dense]
        after[:0] = first
    return dense


def as_blocks(tensors: Sequence[Tensor], size: int) -> list[Any]:
    """The buffer of a V collective whose blocks are these dense tensors."""
    if len(tensors) != size:
        raise BadValue(f"the list has {len(tensors)} tensors, expected {size}, one for each rank")
    if len(dtypes := {each.dtype for each in tensors}) > 1:
        raise BadType(f"the list has the dtypes {sorted(map(str, dtypes))}, expected one")
    dtype = tensors[0].dtype if tensors[0].dtype in REDUCIBLE else torch.uint8
    filled = [_bounds(each) for each in tensors if each.numel()]
    if not filled:
        return [TensorBuffer(tensors[0]), [0] * size]
    low, high, unit = min(filled)[0], max(stop for _, stop in filled), dtype.itemsize
    if any((start - low) % unit for start, _ in filled):
        raise BadValue(f"the list's tensors are not aligned to their {unit}-byte elements")
    span = torch.frombuffer(MPI.buffer.fromaddress(low, high - low), dtype=dtype)
    counts = [each.nbytes // unit for each in tensors]
    offsets = [(each.data_ptr() - low) // unit if each.numel() else 0 for each in tensors]
    return [TensorBuffer(span, tensors), (counts, offsets)]


def split_rows(tensor: Tensor, splits: Sequence[int], size: int) -> list[Any]:
    """The buffer of a V collective, for `splits` rows to each rank or else equal shares."""
    rows, splits = len(tensor), [int(each) for each in splits]
    if not splits and rows % size == 0:
        splits = [rows // size] * size
    if len(splits) != size or sum(splits) != rows or min(splits) < 0:
        cut = f"into {splits}" if splits else "evenly"
        raise BadValue(f"the tensor's {rows} rows cannot be split {cut} among {size} ranks")
    buffer = TensorBuffer(tensor)
    row = buffer.tensor.numel() // rows if rows else 0
    return [buffer, [row * each for each in splits]]


def _is_dense(tensor: Tensor) -> bool:
    return bool(tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()))


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _bounds(tensor: Tensor) -> tuple[int, int]:
    return (start := tensor.data_ptr()), start + tensor.nbytes
