"""Writes a checked call as the `hccl_arguments` that C runs."""

from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi.arguments.buffer_spec import BufferSpec
from hccl_mpi.arguments.calls import SCATTERS, CheckedCall
from hccl_mpi.arguments.handles import handle_address
from hccl_mpi.native import ffi
from hccl_mpi.schedule.collectives import PAIR_COUNTS, REDUCE_SCATTERS, SHARED_COUNTS, Neighborhood


class Binding(NamedTuple):
    arguments: Any
    owners: list[Any]  # Of all that `arguments` points to.
    user_op: MPI.Op | None = None


def signature_only(collective: int, root: int, op: int) -> Binding:
    """For comparing the signatures of a call that MPI will run."""
    signature = {"collective": collective, "root": root, "op": op}
    return Binding(ffi.new("hccl_arguments *", {"signature": signature, "handed_over": True}), [])


def bind(call: CheckedCall) -> Binding:
    arguments = ffi.new("hccl_arguments *")
    signature = arguments.signature
    signature.collective, signature.root, signature.op = call.collective, call.root, call.op
    binding = Binding(arguments, [call], call.user_op)
    # Without one buffer, the other says how long the blocks are.
    read, written = call.input or call.output, call.output or call.input
    if read is None or written is None:
        return binding
    shared = (read.lengths or written.lengths) if call.collective in SHARED_COUNTS else None
    arguments.input = describe_blocks(read, binding.owners, shared)
    arguments.output = describe_blocks(written, binding.owners, shared)
    arguments.longest_block = max(read.longest, written.longest)
    arguments.bytes = max(read.total, written.total)
    arguments.moves_to_front = call.in_place and call.collective in REDUCE_SCATTERS
    arguments.input_meets_output = call.input_meets_output
    arguments.operand_bytes = call.operand_bytes
    if call.user_op:
        arguments.user_op = handle_address(call.user_op)  # Until C has found its function.
        arguments.user_datatype = call.user_datatype
    signature.dtype, signature.output_dtype = call.element(read).code, call.element(written).code
    if call.collective not in PAIR_COUNTS and not isinstance(call.collective, Neighborhood):
        # The buffer that all ranks have, unless it is empty and so has no type.
        element = call.element(written if call.collective in SCATTERS or not read.total else read)
        signature.dtype = element.code
        signature.count = (arguments.bytes if shared else arguments.longest_block) // element.size
    return binding


def describe_blocks(spec: BufferSpec, owners: list[Any], lengths: list[int] | None = None) -> Any:
    """The fields of an `hccl_blocks`. What they point to is added to `owners`."""
    fields = {
        "base": ffi.cast("char *", spec.memory.address),
        "length": spec.length,
        "stride": spec.stride if spec.blocks > 1 else 0,
        "array": spec.memory.layout,
        "count": spec.blocks,
        "has_gaps": spec.has_gaps,
    }
    if spec.lengths is None:
        fields |= {"offset": spec.offsets[0], "layout": spec.layouts[0]}
    else:
        fields["offsets"] = ffi.new("int64_t[]", spec.offsets)
        fields["layouts"] = ffi.new("hccl_layout const *[]", spec.layouts)
    if lengths := lengths or spec.lengths:
        fields["lengths"] = ffi.new("int64_t[]", lengths)
    owners += spec, fields
    return fields
