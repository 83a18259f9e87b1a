/* Translates calls from Python for the dispatcher. */
#pragma once

#include "call/dispatcher.h"
#include "frontend/python/known_objects.h"

typedef struct {
    given_call given; /* With its collective, `is_typed`, `operator_number` and `comm` set. */
    PyObject *values[PARAMETER_COUNT]; /* NULL for a parameter that the collective lacks. */
} python_call;

/* As `prepare_request`. */
bool prepare_call(request *it, python_call *call);
bool prepare_batch(request *it, hccl_collective name, PyObject *sends, PyObject *receives);
bool read_one_block(const char *name, PyObject *specification, bool writable, call_buffer *buffer,
                    held_resources *held);
