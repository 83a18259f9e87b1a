"""Writes a checked call as the `hccl_arguments` that C runs."""

from typing import Any, NamedTuple

from hccl_mpi._native import ffi
from hccl_mpi.arguments.calls import SCATTERS, CheckedCall
from hccl_mpi.arguments.packing import Packing
from hccl_mpi.arguments.sides import Side
from hccl_mpi.schedule.collectives import PAIR_COUNTS, REDUCE_SCATTERS, SHARED_COUNTS, Collective


class Binding(NamedTuple):
    arguments: Any
    owners: list[Any]  # Of all that `arguments` points to.


def signature_only(collective: Collective, root: int, fields: dict[str, int]) -> Binding:
    """For comparing the signatures of a call that MPI will run."""
    signature = {"collective": collective, "root": root, **fields}
    return Binding(ffi.new("hccl_arguments *", {"signature": signature, "handed_over": True}), [])


def bind(call: CheckedCall) -> Binding:
    arguments = ffi.new("hccl_arguments *")
    signature = arguments.signature
    signature.collective, signature.root, signature.op = call.collective, call.root, call.op
    binding = Binding(arguments, [call])
    # Without one buffer, the other says how long the blocks are.
    read, written = call.input or call.output, call.output or call.input
    if read is None or written is None:
        return binding
    shared = (read.lengths or written.lengths) if call.collective in SHARED_COUNTS else None
    _describe(binding, arguments.input, read, shared)
    _describe(binding, arguments.output, written, shared)
    arguments.longest_block = max(read.longest, written.longest)
    arguments.bytes = max(read.total, written.total)
    arguments.moves_to_front = call.in_place and call.collective in REDUCE_SCATTERS
    signature.dtype, signature.output_dtype = call.element(read).code, call.element(written).code
    if call.collective not in PAIR_COUNTS:
        # The side that all ranks have.
        element = call.element(written if call.collective in SCATTERS else read)
        signature.dtype = element.code
        signature.count = (arguments.bytes if shared else arguments.longest_block) // element.size
    packs, unpacks = _packings(call)
    arguments.pack_count, arguments.packs = len(packs), _packing_table(binding, packs)
    arguments.unpack_count, arguments.unpacks = len(unpacks), _packing_table(binding, unpacks)
    return binding


def _describe(binding: Binding, blocks: Any, side: Side, shared: list[int] | None) -> None:
    blocks.base = ffi.cast("char *", side.base)
    blocks.length = side.length
    blocks.stride = side.length if side.blocks > 1 else 0
    for name, numbers in ("offsets", side.offsets), ("lengths", shared or side.lengths):
        if numbers is not None:
            binding.owners.append(table := ffi.new("int64_t[]", numbers))
            setattr(blocks, name, table)


def _packings(call: CheckedCall) -> tuple[list[Packing], list[Packing]]:
    read, written = call.input, call.output
    packs = [*read.memory.packings, *read.packings] if read else []
    if written is None or (call.in_place and call.collective in SCATTERS):
        return packs, []
    if written is not read and (written.packings or written.total < written.memory.nbytes):
        packs += written.memory.packings  # What the call leaves alone must survive the unpacking.
    return packs, [*written.packings, *written.memory.packings]


def _packing_table(binding: Binding, packings: list[Packing]) -> Any:
    if not packings:
        return ffi.NULL
    rows = [
        (ffi.cast("char *", spread), ffi.cast("char *", packed), layout.datatype.handle, *sizes)
        for spread, packed, layout, *sizes in packings
    ]
    binding.owners.append(table := ffi.new("hccl_packing[]", rows))
    return table
