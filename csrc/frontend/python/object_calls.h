/* A lower-case collective has several steps, and no other may start between them. One may start
   before and after them, since a program does not choose when its finalizers run, and its objects
   may make calls as they are pickled. */
#pragma once

#include <Python.h>

/* This thread's call reads an object. Only a reduction may make further steps after that. */
void end_object_steps(void);

int add_object_calls(PyObject *module);
