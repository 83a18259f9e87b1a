/* Asks Python's arrays on a device for their streams. Only a thread that has come from Python may,
   since these take the GIL. */
#pragma once

#include <Python.h>

#include "call/held_resources.h"
#include "device/queued_work.h"

/* Of hccl_mpi/arguments/cuda_arrays.py. */
extern struct cuda_arrays {
    PyObject *arrays_at, *stream_of;
} cuda_arrays;

/* For `recall_streams`. */
device_stream stream_of_python_array(const void *array);

/* mpi4py gives MPI only an address, so the arrays there are looked for among its method's
   arguments. `held` keeps them, if it is not NULL. Returns their number, or -1 without memory. */
int add_streams_of_arguments(queued_work **work, hccl_device *device, uintptr_t address,
                             PyObject *const *arguments, Py_ssize_t count, held_resources *held);
