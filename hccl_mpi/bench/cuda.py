"""The little of CUDA's driver that the benchmark needs, so that it runs without CuPy or torch."""

import ctypes
import weakref
from ctypes import byref, c_size_t, c_uint64, c_void_p
from math import prod
from typing import Any

import numpy as np

from hccl_mpi.bench.inputs import Array
from hccl_mpi.result_codes import InputError, Result

LEGACY_STREAM = 1


class Gpu:
    """One of this process's GPUs, which becomes the thread's current one."""

    def __init__(self, place_on_host: int) -> None:
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            message = "NVIDIA's driver, libcuda.so.1, was not found"
            raise InputError(message, Result.NOT_FOUND) from None
        # The driver that the library's own tests use copies and reduces on the CPU.
        self.is_stand_in = hasattr(self._driver, "stand_in_count")
        self._call("cuInit", 0)
        self._call("cuDeviceGetCount", byref(count := ctypes.c_int()))
        self._call("cuDeviceGet", byref(device := ctypes.c_int()), place_on_host % count.value)
        self._call("cuDeviceGetName", name := ctypes.create_string_buffer(128), len(name), device)
        self._call("cuDeviceGetUuid", uuid := ctypes.create_string_buffer(16), device)
        self._call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
        self._call("cuCtxSetCurrent", context)
        self.name, self.uuid = name.value.decode(), uuid.raw

    def _call(self, function: str, *arguments: object) -> None:
        if error := getattr(self._driver, function)(*arguments):
            raise RuntimeError(f"{function.removesuffix('_v2')} returned CUDA error {error}")

    def allocate(self, nbytes: int, owner: object) -> int:
        """The memory is freed with its owner."""
        self._call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(max(1, nbytes)))
        weakref.finalize(owner, self._driver.cuMemFree_v2, address).atexit = False
        return address.value

    def pinned_empty(self, shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        nbytes = (shape if isinstance(shape, int) else prod(shape)) * dtype.itemsize
        self._call("cuMemHostAlloc", byref(address := c_uint64()), c_size_t(max(1, nbytes)), 0)
        memory = (ctypes.c_char * nbytes).from_address(address.value)
        weakref.finalize(memory, self._driver.cuMemFreeHost, address).atexit = False
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def copy(self, to: int, source: int, nbytes: int) -> None:
        """Returns when the copy has ended."""
        if nbytes:
            stream = c_void_p(LEGACY_STREAM)
            self._call("cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(nbytes), stream)
            self._call("cuStreamSynchronize", stream)


class GpuVector:
    """Device memory with the length and type of `like`, as CuPy would offer it."""

    def __init__(self, address: int, like: Array) -> None:
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": like.shape,
            "typestr": like.dtype.str,
            "data": (address if like.size else 0, False),
            "stream": LEGACY_STREAM,
        }
