/* Reads the usual arguments of a message just as mpi4py would. These only decline, and leave no
   exception: mpi4py then takes the call, or says what is wrong with it. */
#pragma once

#include "frontend/pmpi/entry.h"
#include "frontend/python/known_objects.h"

/* In the order of MPI's arguments. */
typedef struct {
    word address, count, datatype, peer, tag;
} message_half;

bool read_envelope(PyObject *peer, PyObject *tag, message_half *half);
/* Takes a contiguous array of numbers, alone or in a list with a count, a displacement and an
   MPI.Datatype. Returns a new reference to what owns the memory, or NULL. */
PyObject *read_message(PyObject *specification, bool is_written, message_half *half);

/* ((NumPy's number of a type, its size, the handle of the datatype that mpi4py takes for it), ...)
 */
bool learn_number_types(PyObject *rows);
