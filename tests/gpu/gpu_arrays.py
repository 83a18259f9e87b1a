"""GPU arrays for tests, on whichever libcuda.so.1 the loader finds: NVIDIA's or the stand-in.

Nothing here leaves a context current, so the library must find the right one by itself.
"""

import contextlib
import copy
import ctypes
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
OUT_OF_MEMORY, ILLEGAL_ADDRESS, NOT_SUPPORTED = 2, 700, 801
_NON_BLOCKING = _ATTACH_GLOBAL = 1
_NO_TIMING = 2
_DLPACK_DEVICE_TYPES = {"device": 2, "pool": 2, "pinned": 3, "managed": 13}
_DLPACK_VERSIONED_HEADER_BYTES = 32
_DLPACK_TYPE_OFFSET, _DLPACK_BFLOAT = 20, 4

driver = ctypes.CDLL("libcuda.so.1")
IS_STAND_IN = hasattr(driver, "stand_in_count")


def call(function: str, *arguments: object) -> None:
    if error := getattr(driver, function)(*arguments):
        raise RuntimeError(f"{function} failed with error {error}")


def count(name: str) -> int:
    """The stand-in's count of a function's calls, or of what control.c lists."""
    driver.stand_in_count.restype = c_int64
    return driver.stand_in_count(name.encode())


@contextlib.contextmanager
def failing(function: str, error: int, after: int = 0, times: int = -1) -> Iterator[None]:
    """Make the stand-in's `function` return `error`, once `after` more calls have succeeded."""
    driver.stand_in_fail(function.encode(), error, after, times)
    try:
        yield
    finally:
        driver.stand_in_fail(function.encode(), 0, 0, 0)


def device_count() -> int:
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(devices := c_int()))
    return devices.value


@cache
def _primary_context(device: int) -> c_void_p:
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
    return context


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    call("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


class Stream:
    """A new non-blocking stream, or the one with that handle."""

    def __init__(self, device: int = 0, handle: int | None = None) -> None:
        self.device = device
        self.handle = c_void_p(handle)
        if handle is None:
            with on_device(device):
                call("cuStreamCreate", byref(self.handle), _NON_BLOCKING)

    def delay(self, seconds: float) -> None:
        """Queue work that takes so long, and return at once."""
        sleep = ctypes.CDLL(None).usleep
        with on_device(self.device):
            call("cuLaunchHostFunc", self.handle, sleep, c_void_p(int(seconds * 1e6)))

    def copy(self, to: int, source: int, size: int) -> None:
        with on_device(self.device):
            call("cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(size), self.handle)

    def synchronize(self) -> None:
        with on_device(self.device):
            call("cuStreamSynchronize", self.handle)

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Capture a graph in the mode that torch uses, which restricts all threads."""
        with on_device(self.device):
            call("cuStreamBeginCapture_v2", self.handle, 0)
        try:
            yield
        finally:
            with on_device(self.device):
                call("cuStreamEndCapture", self.handle, byref(c_void_p()))

    def precede(self, other: int) -> None:
        """Make the stream with that handle wait for what this one holds now."""
        with on_device(self.device):
            call("cuEventCreate", byref(event := c_void_p()), _NO_TIMING)
            call("cuEventRecord", event, self.handle)
            call("cuStreamWaitEvent", c_void_p(other), event, 0)
            call("cuEventDestroy_v2", event)


class Memory:
    """One allocation of the kind "device", "pool", "managed" or "pinned"."""

    def __init__(self, size: int, kind: str = "device", device: int = 0) -> None:
        allocate, flags, free = {
            "device": ("cuMemAlloc_v2", [], "cuMemFree_v2"),
            "pool": ("cuMemAllocAsync", [None], "cuMemFree_v2"),
            "managed": ("cuMemAllocManaged", [_ATTACH_GLOBAL], "cuMemFree_v2"),
            "pinned": ("cuMemHostAlloc", [0], "cuMemFreeHost"),
        }[kind]
        with on_device(device):
            call(allocate, byref(address := c_uint64()), c_size_t(max(size, 1)), *flags)
            if kind == "pool":
                call("cuStreamSynchronize", None)
        self.address, self.size, self.kind = address.value, size, kind
        weakref.finalize(self, _free, free, address, device).atexit = False

    def as_numpy(self, like: NDArray[Any]) -> NDArray[Any]:
        """An array at this address. Reading it faults if the memory is a device's."""
        raw = (ctypes.c_char * self.size).from_address(self.address)
        raw.owner = self
        return np.ndarray(like.shape, like.dtype, raw, strides=like.strides)


def _free(function: str, address: c_uint64, device: int) -> None:
    with on_device(device):
        getattr(driver, function)(address)  # It fails after a fault that a test has asked for.


class GpuArray:
    """A copy of `values` in GPU memory, whose work is queued on `stream`.

    `protocol` is "v3" or "v2" of the CUDA array interface, or "dlpack". Version 2 names no stream.
    Indexing and `T` give views.
    """

    def __init__(
        self,
        values: ArrayLike,
        device: int = 0,
        stream: Stream | None = None,
        protocol: str = "v3",
        kind: str = "device",
    ) -> None:
        values = np.array(values)
        self.stream = stream or Stream(device, LEGACY_STREAM)
        self.device, self.protocol = device, protocol
        self.memory = Memory(values.nbytes, kind, device)
        self._view = self.memory.as_numpy(values)  # Only for its address, shape and strides.
        self._sources: list[Memory] = []
        self.stream.copy(self.memory.address, values.ctypes.data, values.nbytes)
        self.stream.synchronize()

    shape = property(lambda self: self._view.shape)
    dtype = property(lambda self: self._view.dtype)
    size = property(lambda self: self._view.size)
    address = property(lambda self: self._view.ctypes.data)
    T = property(lambda self: self._with_view(self._view.T))

    def __repr__(self) -> str:
        return f"GpuArray({self.shape}, {self.dtype}, device={self.device})"

    def __getitem__(self, index: slice | tuple[slice | int, ...]) -> Self:
        return self._with_view(self._view[index])

    def _with_view(self, view: NDArray[Any]) -> Self:
        other = copy.copy(self)
        other._view = view
        return other

    def _view_of(self, whole: NDArray[np.uint8]) -> NDArray[Any]:
        offset = self.address - self.memory.address if self.size else 0
        return np.ndarray(self.shape, self.dtype, whole, offset, self._view.strides)

    def _download(self) -> NDArray[np.uint8]:
        whole = np.empty(self.memory.size, np.uint8)
        self.stream.copy(whole.ctypes.data, self.memory.address, whole.size)
        self.stream.synchronize()
        return whole

    def get(self) -> NDArray[Any]:
        """The values as the array's own stream sees them. No other stream is awaited."""
        return self._view_of(self._download()).copy()

    def set_late(self, values: ArrayLike, seconds: float = 0.02) -> None:
        """Queue a write that happens only after `seconds`, like that of a slow kernel."""
        whole = self._download()
        self._view_of(whole)[...] = values
        source = Memory(whole.size, "pinned", self.device)
        source.as_numpy(whole)[...] = whole
        self._sources.append(source)
        self.stream.delay(seconds)
        self.stream.copy(self.memory.address, source.address, whole.size)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.protocol == "dlpack":
            raise AttributeError("__cuda_array_interface__")
        host = self._view.__array_interface__
        interface = {key: host[key] for key in ("shape", "typestr", "descr", "strides")}
        interface["data"] = (self.address if self.size else 0, False)
        if self.protocol == "v2":
            return interface | {"version": 2}
        return interface | {"version": 3, "stream": self.stream.handle.value}

    @property
    def __dlpack_device__(self) -> Any:
        if self.protocol != "dlpack":
            raise AttributeError("__dlpack_device__")
        return lambda: (_DLPACK_DEVICE_TYPES[self.memory.kind], self.device)

    @property
    def __dlpack__(self) -> Any:
        if self.protocol != "dlpack":
            raise AttributeError("__dlpack__")
        return self._export

    def _export(self, *, stream: int | None = None, **options: Any) -> object:
        if stream == 0:
            raise ValueError("DLPack forbids stream 0 on CUDA")
        if stream != -1:
            self.stream.precede(stream or LEGACY_STREAM)
        # NumPy's capsule is right but for the device, which follows the data pointer, and bfloat16.
        is_bfloat16 = self.dtype.name == "bfloat16"
        capsule = (self._view.view(np.uint16) if is_bfloat16 else self._view).__dlpack__(**options)
        open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        if "dltensor_versioned" in repr(capsule):
            tensor = open_capsule(capsule, b"dltensor_versioned") + _DLPACK_VERSIONED_HEADER_BYTES
        else:
            tensor = open_capsule(capsule, b"dltensor")
        (c_int * 2).from_address(tensor + ctypes.sizeof(c_void_p))[:] = self.__dlpack_device__()
        if is_bfloat16:
            ctypes.c_uint8.from_address(tensor + _DLPACK_TYPE_OFFSET).value = _DLPACK_BFLOAT
        return capsule
