"""What the tests of staging share."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pytest
from gpu_arrays import (
    IS_STAND_IN,
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    GpuArray,
    Stream,
    count,
    device_count,
)
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

import hccl_mpi

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
PROTOCOLS = "v3", "v2", "dlpack"

needs_stand_in = pytest.mark.skipif(not IS_STAND_IN, reason="it counts or fails the driver's calls")


@cache
def comm_with(**options: Any) -> hccl_mpi.Comm:
    return hccl_mpi.Comm(MPI.COMM_WORLD, timeout=60, **options)


@cache
def stream_of(device: int, handle: int | None = None) -> Stream:
    return Stream(device, handle)


def late(values: ArrayLike, seconds: float = 0.005, **options: Any) -> GpuArray:
    """An array that holds nonsense until its own stream has caught up."""
    options.setdefault("stream", stream_of(options.setdefault("device", RANK % device_count())))
    array = GpuArray(np.full_like(values, 99), **options)
    array.set_late(values, seconds)
    return array


class _NumpySubclass(np.ndarray):
    pass


def as_numpy_subclass(array: GpuArray) -> NDArray[Any]:
    """Such as Numba has for managed and mapped memory."""
    made = array.memory.as_numpy(np.zeros(array.shape, array.dtype)).view(_NumpySubclass)
    made.__cuda_array_interface__ = array.__cuda_array_interface__
    return made


def copy_to_any_memory(draw: random.Random, values: NDArray[Any]) -> GpuArray | None:
    """None stands for host memory."""
    if draw.random() < 0.3:
        return None
    device = draw.randrange(device_count())
    stream = stream_of(device, draw.choice([None, LEGACY_STREAM, PER_THREAD_STREAM]))
    kind, protocol = draw.choice(["device", "pool", "managed"]), draw.choice(PROTOCOLS)
    return late(values, 0.001, device=device, stream=stream, kind=kind, protocol=protocol)


@contextmanager
def no_wait_for_all_streams() -> Iterator[None]:
    """Only the stand-in can tell."""
    names = ("cuCtxRecordEvent", "cuCtxSynchronize") if IS_STAND_IN else ()
    before = [*map(count, names)]
    yield
    assert [*map(count, names)] == before


def assert_holds(array: GpuArray | NDArray[Any], expected: ArrayLike) -> None:
    np.testing.assert_array_equal(array.get() if isinstance(array, GpuArray) else array, expected)
