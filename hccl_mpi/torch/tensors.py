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
_DLPACK_CPU = 1, 0


class HostBuffer:
    """`Tensor.__dlpack__` is slow and refuses parameters, and after `Tensor.numpy` FSDP could not
    free the storage."""

    __slots__ = "owners", "tensor"

    def __init__(self, tensor: Tensor, owners: object = None) -> None:
        self.tensor, self.owners = tensor, owners

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.detach().__dlpack__(**options) if options else to_dlpack(self.tensor)


def buffer_of(tensor: Tensor) -> Any:
    """Of a dense tensor. On a GPU, its own `__dlpack__` orders the current stream's work first."""
    if tensor.dtype not in REDUCIBLE:
        tensor = as_bytes(tensor)
    return HostBuffer(tensor) if tensor.is_cpu else tensor.detach()


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


# ---- One tensor ----


def readable(tensor: Tensor) -> Tensor:
    """With its values side by side in C order."""
    return tensor if _is_dense(tensor) else _dense_copy(tensor)


def writable(tensor: Tensor, after: list[Step], is_read: bool = False) -> Tensor:
    """Likewise. If that takes a copy, a step in `after` writes it back."""
    if _is_dense(tensor):
        return tensor
    copy = _dense_copy(tensor) if is_read else tensor.new_empty(tensor.shape)
    after.append(partial(copy_back, [tensor], [copy]))
    return copy


def copy_back(targets: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
    for target, copy in zip(targets, copies, strict=True):
        # The places of an expanded dimension are one element, which torch refuses to write twice.
        distinct = tuple(slice(None if stride else 1) for stride in target.stride())
        target.data[distinct].copy_(copy.view(target.shape)[distinct])
    finish_copies(targets[0])


def finish_copies(target: Tensor) -> None:
    """Whoever reads the result may be on another thread or stream."""
    if target.is_cuda:
        torch.cuda.current_stream(target.device).synchronize()


def apart(source: Tensor, targets: Sequence[Tensor]) -> Tensor:
    """`source`, or a copy if it shares memory with a target."""
    start, stop = _bounds(source)
    meets = any(low < stop and start < high for low, high in map(_bounds, targets))
    return _dense_copy(source) if meets else source


def is_block(part: Tensor, whole: Tensor, index: int) -> bool:
    return bool(part.data_ptr() == whole.data_ptr() + index * part.nbytes)


def split_rows(tensor: Tensor, splits: Sequence[int], size: int) -> list[Any]:
    """The buffer of a V collective, for `splits` rows to each rank or else equal shares."""
    rows, splits = len(tensor), [int(each) for each in splits]
    if not splits and rows % size == 0:
        splits = [rows // size] * size
    if len(splits) != size or sum(splits) != rows or min(splits) < 0:
        cut = f"into {splits}" if splits else "evenly"
        raise BadValue(f"the tensor's {rows} rows cannot be split {cut} among {size} ranks")
    row = _count(tensor) // rows if rows else 0
    return [buffer_of(tensor), [row * each for each in splits]]


# ---- A list with a tensor for each rank, as the buffer of a V collective ----


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([readable(each).detach().view(-1) for each in tensors])


def sent_blocks(tensors: Sequence[Tensor], targets: Sequence[Tensor], size: int) -> list[Any]:
    check_list(tensors, size)
    if tensors[0].is_cpu:
        return _where_they_lie([apart(readable(each), targets) for each in tensors])
    return [buffer_of(joined(tensors)), [*map(_count, tensors)]]


def received_blocks(
    tensors: Sequence[Tensor], after: list[Step], size: int
) -> tuple[list[Any], Sequence[Tensor]]:
    """Also gives those of the tensors that the call itself writes."""
    check_list(tensors, size)
    if tensors[0].is_cpu and all(map(_is_dense, tensors)) and not _overlap(tensors):
        return _where_they_lie(tensors), tensors
    lengths = [each.numel() for each in tensors]
    whole = tensors[0].new_empty(sum(lengths))
    after.append(partial(copy_back, tensors, whole.split(lengths)))
    return [buffer_of(whole), [*map(_count, tensors)]], ()


def check_list(tensors: Sequence[Tensor], size: int) -> None:
    if len(tensors) != size:
        raise BadValue(f"the list has {len(tensors)} tensors, expected {size}, one for each rank")
    if len(dtypes := {each.dtype for each in tensors}) > 1:
        raise BadType(f"the list has the dtypes {sorted(map(str, dtypes))}, expected one")
    if len({each.is_cpu for each in tensors}) > 1:
        raise BadValue("the list has tensors on the CPU and on a GPU, expected one device")


def _where_they_lie(tensors: Sequence[Tensor]) -> list[Any]:
    dtype = tensors[0].dtype if tensors[0].dtype in REDUCIBLE else torch.uint8
    filled = [_bounds(each) for each in tensors if each.numel()]
    if not filled:
        return [buffer_of(tensors[0]), [0] * len(tensors)]
    low, high, unit = min(filled)[0], max(stop for _, stop in filled), dtype.itemsize
    if any((start - low) % unit for start, _ in filled):
        raise BadValue(f"the list's tensors are not aligned to their {unit}-byte elements")
    span = torch.frombuffer(MPI.buffer.fromaddress(low, high - low), dtype=dtype)
    counts = [each.nbytes // unit for each in tensors]
    offsets = [(each.data_ptr() - low) // unit if each.numel() else 0 for each in tensors]
    return [HostBuffer(span, tensors), (counts, offsets)]


def _overlap(tensors: Sequence[Tensor]) -> bool:
    bounds = sorted(_bounds(each) for each in tensors if each.numel())
    return any(start < stop for (_, stop), (start, _) in pairwise(bounds))


def _count(tensor: Tensor) -> int:
    """Of the elements of its buffer."""
    return int(tensor.numel() if tensor.dtype in REDUCIBLE else tensor.nbytes)


def _is_dense(tensor: Tensor) -> bool:
    if tensor.layout is not torch.strided:
        message = f"the tensor has the layout {tensor.layout}; only all_reduce takes sparse_coo"
        raise BadType(message, Result.NOT_SUPPORT)
    return bool(tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()))


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _bounds(tensor: Tensor) -> tuple[int, int]:
    return (start := tensor.data_ptr()), start + tensor.nbytes
