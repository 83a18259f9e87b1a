"""Gives a build of torch without CUDA tensors in the stand-in's device memory.

An operation on them runs on host copies. Its results reach the device late, on the current stream.
"""

import contextlib
import ctypes
import threading
import weakref

import gpu_arrays
import numpy as np
import torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_kept = []  # Freeing would wait for all streams, and so hide a wait that we lack.


class Stream(gpu_arrays.Stream):
    def __init__(self, handle=None):
        super().__init__(0, handle)

    def wait_event(self, event):
        event.stream.precede(self.handle.value)


class Event:
    def record(self, stream):
        self.stream = stream


class _Current(threading.local):
    stream = Stream(gpu_arrays.LEGACY_STREAM)


_current = _Current()


@contextlib.contextmanager
def _using(stream):
    outer, _current.stream = _current.stream, stream
    try:
        yield
    finally:
        _current.stream = outer


def _reuse(memory, stream):
    """torch's allocator gives freed memory to the next work on the same stream, with no wait."""
    _kept.append(rubbish := gpu_arrays.Memory(memory.size, "pinned"))
    ctypes.memset(rubbish.address, 0xA5, memory.size)
    stream.copy(memory.address, rubbish.address, memory.size)


def _empty_like(model):
    nbytes = max(model.untyped_storage().nbytes(), model.element_size())
    memory = gpu_arrays.GpuArray(np.full(nbytes, 0xA5, np.uint8), protocol="dlpack")
    _kept.append(memory.memory)
    weakref.finalize(memory._view, _reuse, memory.memory, _current.stream).atexit = False
    flat = torch._C._from_dlpack(memory.__dlpack__(stream=-1))
    return flat.view(model.dtype).as_strided(model.shape, model.stride())


def _allocate(op):
    return lambda *args, **options: _empty_like(
        op(*args, dtype=options.get("dtype"), device="meta")
    )


def _download(tensor):
    if tensor.is_cpu:
        return tensor
    storage = tensor.untyped_storage()
    host = torch.empty(storage.nbytes(), dtype=torch.uint8).untyped_storage()
    _current.stream.copy(host.data_ptr(), storage.data_ptr(), storage.nbytes())
    _current.stream.synchronize()
    view = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(host, *view)


def _upload(host, tensor):
    storage = host.untyped_storage()
    pinned = gpu_arrays.Memory(storage.nbytes(), "pinned")
    ctypes.memmove(pinned.address, storage.data_ptr(), storage.nbytes())
    _kept.append(pinned)
    _current.stream.delay(0.002)
    _current.stream.copy(tensor.untyped_storage().data_ptr(), pinned.address, storage.nbytes())
    return tensor


def _on_host(op):
    def kernel(*args, **options):
        copies = tree_map_only(torch.Tensor, _download, args)
        result = op(*copies, **options)
        if op._schema.is_mutable:
            return args[0] if args[0].is_cpu else _upload(copies[0], args[0])
        return _upload(result, _empty_like(result))

    return kernel


def install():
    # torch switches devices through a guard for each kind. The one for meta tensors does nothing.
    symbol, cuda, meta = "_ZN3c104impl26device_guard_impl_registryE", 1, 14
    guards = (ctypes.c_void_p * (meta + 1)).in_dll(ctypes.CDLL("libc10.so"), symbol)
    guards[cuda] = guards[meta]
    library = torch.library.Library("aten", "IMPL")
    for op in aten.empty.memory_format, aten.empty_strided.default:
        library.impl(op, _allocate(op), "CUDA")
    for op in aten.as_strided.default, aten.view.default, aten._reshape_alias.default:
        library.impl(op, lambda *args, op=op: op.redispatch(_CPU_KERNEL, *args), "CUDA")
    for op in aten.copy_.default, aten.cat.default:
        library.impl(op, _on_host(op), "CUDA")
    replacements = {
        "Stream": Stream,
        "ExternalStream": Stream,
        "Event": Event,
        "stream": _using,
        "current_stream": lambda device=None: _current.stream,
        "default_stream": lambda: _Current.stream,
        "current_device": lambda: 0,
        "get_device_capability": lambda device: (9, 0),
        "device": contextlib.nullcontext,
        "_lazy_init": lambda: None,
    }
    vars(torch.cuda).update(replacements)
    return library
