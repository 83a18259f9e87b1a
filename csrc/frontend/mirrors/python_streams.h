/* mpi4py gives MPI only an array's address. Its stream is found among the method's arguments. */
#pragma once

#include <Python.h>

#include "device/device.h"

/* `stream_among` of hccl_mpi/arguments/cuda_arrays.py. */
extern PyObject *stream_finder;

/* UNKNOWN_STREAM unless this thread is in such a method. It takes the GIL if so. */
device_stream stream_of_python_array(uintptr_t address);
