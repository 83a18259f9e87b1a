"""The stand-in must be hard to please, or the other tests would prove little."""

import signal
import subprocess
import sys
from ctypes import byref, c_size_t, c_uint64

import numpy as np
import pytest
from gpu_arrays import IS_STAND_IN, PER_THREAD_STREAM, GpuArray, Stream, driver, on_device

INVALID_CONTEXT, INVALID_HANDLE = 201, 400

pytestmark = pytest.mark.skipif(not IS_STAND_IN, reason="the driver is NVIDIA's")


def run_python(text):
    command = [sys.executable, "-c", f"from gpu_arrays import *; {text}"]
    return subprocess.run(command, capture_output=True, text=True, timeout=20)


def test_the_cpu_cannot_read_device_memory():
    reader = run_python("array = GpuArray([1]); ctypes.string_at(array.address, 1)")
    assert reader.returncode == -signal.SIGSEGV


def test_it_must_be_initialised():
    assert "error 3" in run_python("call('cuDeviceGetCount', byref(c_int()))").stderr


def test_the_right_context_must_be_current():
    stream = Stream(device=0)
    assert driver.cuMemAlloc_v2(byref(c_uint64()), c_size_t(1)) == INVALID_CONTEXT
    with on_device(1):
        assert driver.cuStreamSynchronize(stream.handle) == INVALID_HANDLE


@pytest.mark.parametrize(
    ("writer", "reader", "waits"),
    [
        ("own", "legacy", False),
        ("legacy", "own", False),
        ("thread's", "legacy", True),
        ("legacy", "thread's", True),
    ],
)
def test_streams_wait_for_each_other_only_where_cuda_promises_it(writer, reader, waits):
    streams = {"own": Stream(), "legacy": Stream(0, 1), "thread's": Stream(0, PER_THREAD_STREAM)}
    array = GpuArray(np.zeros(4), stream=streams[writer])
    array.set_late(1, seconds=0.05 if waits else 0.5)
    array.stream = streams[reader]
    assert array.get().all() == waits
    streams[writer].synchronize()
    assert array.get().all()
