/* The blocking and nonblocking collectives as methods in C. A call whose arguments have a common
   form and whose plan is cached runs no Python; any other goes to the Python method that this one
   replaced. */
#include "bound_call.h"
#include "launch.h"

enum { MOST_PARAMETERS = 4 };

typedef struct {
    int count, required;
    int roles[MOST_PARAMETERS];
    PyObject *names[MOST_PARAMETERS];
    PyObject *checked_method;
    PyMethodDef definition;
} entry_point;

enum { BLOCKING, NONBLOCKING };

static entry_point entry_points[2][HCCL_COLLECTIVE_COUNT];
static PyObject *route_name, *call_name, *suspended_name;

/* Our subclass of MPI.Request, and where its objects keep their handle. */
static PyObject *request_type;
static int handle_offset, handle_bytes;

typedef struct {
    PyObject *self, *const *values;
    Py_ssize_t positional;
    PyObject *keywords;
} python_call;

static bool sort_arguments(const entry_point *entry, const python_call *call, PyObject **given) {
    Py_ssize_t keyword_count = call->keywords ? Py_SIZE(call->keywords) : 0;
    if (call->positional > entry->count) {
        return false;
    }
    for (int i = 0; i < call->positional; i++) {
        given[entry->roles[i]] = call->values[i];
    }
    for (int k = 0; k < keyword_count; k++) {
        int i = call->positional;
        while (i < entry->count && entry->names[i] != PyTuple_GetItem(call->keywords, k)) {
            i++;
        }
        if (i == entry->count) {
            return false;
        }
        given[entry->roles[i]] = call->values[call->positional + k];
    }
    for (int i = call->positional; i < entry->required; i++) {
        if (!given[entry->roles[i]]) {
            return false;
        }
    }
    return true;
}

/* Returns self and then the first `count` values. */
static PyObject *as_tuple(const python_call *call, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(1 + count);
    for (Py_ssize_t i = 0; tuple && i <= count; i++) {
        PyTuple_SetItem(tuple, i, Py_NewRef(i ? call->values[i - 1] : call->self));
    }
    return tuple;
}

static PyObject *all_arguments(void *context) {
    const python_call *call = context;
    return as_tuple(call, call->positional + (call->keywords ? Py_SIZE(call->keywords) : 0));
}

static PyObject *call_checked_method(const entry_point *entry, const python_call *call) {
    PyObject *positional = as_tuple(call, call->positional), *keywords = PyDict_New();
    bool ready = positional && keywords;
    for (int k = 0; ready && call->keywords && k < Py_SIZE(call->keywords); k++) {
        ready = !PyDict_SetItem(keywords, PyTuple_GetItem(call->keywords, k),
                                call->values[call->positional + k]);
    }
    PyObject *result = ready ? PyObject_Call(entry->checked_method, positional, keywords) : NULL;
    Py_XDECREF(positional);
    Py_XDECREF(keywords);
    return result;
}

static PyObject *enter(hccl_collective collective, python_call call) {
    const entry_point *entry = &entry_points[BLOCKING][collective];
    PyObject *given[PARAMETER_COUNT] = {0};
    PyObject *route = PyObject_GetAttr(call.self, route_name), *result;
    prepared_call prepared;
    if (!route) {
        return NULL;
    }
    if (route != Py_None && sort_arguments(entry, &call, given) &&
        prepare_call(route, collective, given, &prepared)) {
        bool succeeded = complete_call(route, &prepared.call, true, all_arguments, &call);
        result = succeeded ? Py_NewRef(Py_None) : NULL;
        release_call(&prepared);
    } else {
        result = call_checked_method(entry, &call);
    }
    Py_DECREF(route);
    return result;
}

static bool takes_nonblocking_calls(PyObject *route) {
    if (route == Py_None || PyTuple_GetItem(route, ROUTE_NONBLOCKING) != Py_True) {
        return false;
    }
    PyObject *suspended = PyObject_GetAttr(PyTuple_GetItem(route, ROUTE_SESSION), suspended_name);
    Py_XDECREF(suspended);
    return suspended == Py_False;
}

static PyObject *launch_as_request(PyObject *bound) {
    PyObject *request = PyObject_CallNoArgs(request_type);
    hccl_handle handle;
    if (!request || PyObject_SetAttr(request, call_name, bound) || !launch_one(bound, &handle)) {
        Py_XDECREF(request);
        return NULL;
    }
    if (handle_bytes == sizeof(int)) {
        *(int *)((char *)request + handle_offset) = handle;
    } else {
        *(hccl_handle *)((char *)request + handle_offset) = handle;
    }
    return request;
}

static PyObject *start(hccl_collective collective, python_call call) {
    const entry_point *entry = &entry_points[NONBLOCKING][collective];
    PyObject *given[PARAMETER_COUNT] = {0};
    PyObject *route = PyObject_GetAttr(call.self, route_name), *result = NULL;
    if (!route) {
        return NULL;
    }
    bool common = takes_nonblocking_calls(route) && sort_arguments(entry, &call, given);
    PyObject *bound = common ? bind_arguments(route, collective, given) : Py_NewRef(Py_None);
    if (bound) {
        result = bound == Py_None ? call_checked_method(entry, &call) : launch_as_request(bound);
        Py_DECREF(bound);
    }
    Py_DECREF(route);
    return result;
}

#define COLLECTIVES(X)                                                                             \
    X(ALLREDUCE) X(REDUCE) X(BCAST) X(SCATTER) X(SCATTERV) X(GATHER) X(GATHERV) X(ALLGATHER)       \
    X(ALLGATHERV) X(REDUCE_SCATTER_BLOCK) X(REDUCE_SCATTER) X(ALLTOALL) X(ALLTOALLV) X(SCAN)       \
    X(EXSCAN) X(BARRIER)

#define DEFINE_METHOD(way, name)                                                                   \
    static PyObject *way##_##name(PyObject *self, PyObject *const *values, Py_ssize_t count,       \
                                  PyObject *keywords) {                                            \
        return way(HCCL_##name, (python_call){self, values, count, keywords});                     \
    }
#define DEFINE_METHODS(name) DEFINE_METHOD(enter, name) DEFINE_METHOD(start, name)
COLLECTIVES(DEFINE_METHODS)

#define LIST_METHODS(name)                                                                         \
    [BLOCKING][HCCL_##name] = (PyCFunction)(void (*)(void))enter_##name,                           \
    [NONBLOCKING][HCCL_##name] = (PyCFunction)(void (*)(void))start_##name,
static const PyCFunction METHODS[2][HCCL_COLLECTIVE_COUNT] = {COLLECTIVES(LIST_METHODS)};

/* (class, collective, nonblocking, checked method, name, docstring, [(parameter, role)], how many
   are required) */
static PyObject *make_method(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *class, *checked_method, *parameters;
    const char *name, *docstring;
    int collective, nonblocking, required;
    if (!PyArg_ParseTuple(args, "OipOssOi", &class, &collective, &nonblocking, &checked_method,
                          &name, &docstring, &parameters, &required)) {
        return NULL;
    }
    Py_INCREF(args); /* It owns the strings and objects below, for good. */
    entry_point *entry = &entry_points[nonblocking][collective];
    entry->count = smaller(PyList_Size(parameters), MOST_PARAMETERS);
    entry->required = required;
    entry->checked_method = checked_method;
    for (int i = 0; i < entry->count; i++) {
        if (!PyArg_ParseTuple(PyList_GetItem(parameters, i), "Ui", &entry->names[i],
                              &entry->roles[i])) {
            return NULL;
        }
    }
    PyCFunction method = METHODS[nonblocking][collective];
    entry->definition = (PyMethodDef){name, method, METH_FASTCALL | METH_KEYWORDS, docstring};
    return PyDescr_NewMethod((PyTypeObject *)class, &entry->definition);
}

static PyObject *learn_requests(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "Oii", &request_type, &handle_offset, &handle_bytes)) {
        return NULL;
    }
    Py_INCREF(request_type);
    Py_RETURN_NONE;
}

static PyObject *keep_forever(PyObject *Py_UNUSED(module), PyObject *object) {
    Py_INCREF(object);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"keep_forever", keep_forever, METH_O, NULL},
    {"learn_vocabulary", learn_vocabulary, METH_VARARGS, NULL},
    {"learn_requests", learn_requests, METH_VARARGS, NULL},
    {"make_method", make_method, METH_VARARGS, NULL},
    {0},
};

void hccl_add_entry(uintptr_t module) {
    PyGILState_STATE state = PyGILState_Ensure(); /* cffi calls without the GIL. */
    route_name = PyUnicode_InternFromString("_route");
    call_name = PyUnicode_InternFromString("_call");
    suspended_name = PyUnicode_InternFromString("suspended");
    if (PyModule_AddFunctions((PyObject *)module, functions) ||
        add_bound_call((PyObject *)module)) {
        PyErr_WriteUnraisable((PyObject *)module);
    }
    PyGILState_Release(state);
}
