/* A method in C. It has a method of mpi4py's to fall back on. */
#pragma once

#include <Python.h>
#include <stdbool.h>

#include "frontend/pmpi/entry.h"

/* Python 3.11 has it, though its limited API does not. */
PyAPI_FUNC(PyObject *) PyObject_Vectorcall(PyObject *, PyObject *const *, size_t, PyObject *);
#define ARGUMENT_COUNT(count_and_flag) ((Py_ssize_t)((count_and_flag) & PY_SSIZE_T_MAX))

enum { MOST_PARAMETERS = 7 };

typedef struct method method;
typedef PyObject *method_body(method *self, PyObject *const *args, size_t count,
                              PyObject *keywords);

/* These live in classes, and so for good. */
struct method {
    PyObject base;
    method_body *body;
    PyObject *attributes, *weak_references, *mpis_method;
    const char *own_name;
    int parameter_count, roles[MOST_PARAMETERS];
    PyObject *names[MOST_PARAMETERS], *defaults[MOST_PARAMETERS]; /* NULL for no default. */
    union {
        PyObject *reason; /* Of a counted one. */
        int kind;         /* Of a constructor. */
        struct {
            /* Of a lower-case collective. */
            PyObject *method_in_python, *nested_method, *refuse_nested_call;
            int is_reduction;
        };
        struct {
            const char *name; /* Of a collective's blocking form. */
            int collective, is_typed, mode;
        };
        struct {
            PyTypeObject *owner;      /* The class of a message's or a request's method. */
            mpi_function_id function; /* What it calls. */
            bool pickles;
        };
    };
};

/* It keeps `args` for good, so the method may point into them. */
method *new_method(PyObject *args, method_body *body);
/* A method that has only `wrapped` to fall back on. */
PyObject *in_front_of(PyObject *wrapped, method_body *body);
/* ((name, role[, default]), ...) */
bool read_parameters(method *it, PyObject *parameters);
bool sort_keywords(const method *it, PyObject *const *given, Py_ssize_t positional,
                   PyObject *keywords, PyObject **values);

/* Puts the arguments after `self` into `values` by their roles. Returns false if they do not fit.
 */
static inline bool sort_arguments(const method *it, PyObject *const *args, size_t count,
                                  PyObject *keywords, PyObject **values) {
    Py_ssize_t positional = ARGUMENT_COUNT(count) - 1;
    if (positional < 0 || positional > it->parameter_count) {
        return false;
    }
    bool is_complete = true;
    for (int i = 0; i < it->parameter_count; i++) {
        is_complete &= (values[it->roles[i]] = i < positional ? args[1 + i] : it->defaults[i]) != 0;
    }
    return keywords ? sort_keywords(it, args + 1 + positional, positional, keywords, values)
                    : is_complete;
}

/* Returns 0 for success. */
int add_method_type(PyObject *module);
