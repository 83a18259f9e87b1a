/* A lower-case collective has several steps, and no other may start between them. But the program
   does not choose when its finalizers run, and its objects may make calls as they are pickled. */
#pragma once

#include <Python.h>
#include <stdbool.h>

#include "call/communicator.h"

/* Runs `dump_pickle` or `load_pickle` for the calling thread's lower-case collective. */
PyObject *pickle_in_object_call(PyObject *(*convert)(PyObject *), PyObject *given);

/* The garbage collector is paused in such a call, but other threads need it while a step waits.
   Returns whether it must be paused again afterwards. */
bool resume_collector_for_step(const communicator *comm);

int add_object_calls(PyObject *module);
