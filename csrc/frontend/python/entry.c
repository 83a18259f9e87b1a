/* The blocking and nonblocking collectives as methods in C. A call whose arguments have a common
   form and whose plan is cached runs no Python; any other goes to the Python method that this one
   replaced. */
#include "frontend/pmpi/served_comms.h"
#include "frontend/python/bound_call.h"
#include "frontend/python/fallback.h"
#include "frontend/python/user_memory.h"
#include "frontend/python/user_ops.h"

enum { MOST_PARAMETERS = 4 };

typedef struct {
    int count, required;
    int roles[MOST_PARAMETERS];
    PyObject *names[MOST_PARAMETERS];
    PyObject *checked_method, *mpis_method;
    PyMethodDef definition;
} entry_point;

enum { BLOCKING, NONBLOCKING };

static struct {
    /* By whether it is nonblocking, and whether each block has a datatype. */
    entry_point entry_points[2][2][HCCL_COLLECTIVE_COUNT];
    PyObject *session_name, *call_name, *request_type;
    PyObject *on_device, *no_threads, *after_finalize; /* Reasons for going to MPI. */
} methods;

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

/* With a reason, `method` is MPI's and the call is counted. */
static PyObject *forward(PyObject *method, PyObject *reason, const python_call *call) {
    PyObject *positional = as_tuple(call, call->positional), *result = NULL;
    PyObject *keywords = call->keywords ? PyDict_New() : NULL;
    bool ready = positional && (keywords || !call->keywords);
    for (int k = 0; ready && keywords && k < Py_SIZE(call->keywords); k++) {
        ready = !PyDict_SetItem(keywords, PyTuple_GetItem(call->keywords, k),
                                call->values[call->positional + k]);
    }
    if (ready) {
        result = reason ? call_counted(method, reason, positional, keywords)
                        : PyObject_Call(method, positional, keywords);
    }
    Py_XDECREF(positional);
    Py_XDECREF(keywords);
    return result;
}

static PyObject *hand_over(const entry_point *entry, const prepared_call *prepared,
                           const python_call *call) {
    return forward(entry->mpis_method, prepared->reason ? prepared->reason : methods.on_device,
                   call);
}

static PyObject *run_blocking(const entry_point *entry, session *session, given_call *given,
                              python_call *call) {
    prepared_call prepared;
    if (!sort_arguments(entry, call, given->values) || !prepare_call(session, given, &prepared)) {
        return forward(entry->checked_method, NULL, call);
    }
    if (prepared.call.arguments.handed_over && !prepared.reason) {
        PyObject *agreed = PyObject_CallMethod((PyObject *)session, "all_are_on_devices", NULL);
        Py_XDECREF(agreed);
        if (agreed != Py_True) {
            release_held(&prepared.held);
            return agreed ? forward(entry->checked_method, NULL, call) : NULL;
        }
    }
    bool succeeded = complete_call(session, &prepared.call, true, all_arguments, call);
    PyObject *result = NULL;
    if (succeeded) {
        result = prepared.call.arguments.handed_over ? hand_over(entry, &prepared, call)
                                                     : Py_NewRef(Py_None);
    }
    release_held(&prepared.held);
    return result;
}

static PyObject *launch_as_request(PyObject *bound) {
    PyObject *request = PyObject_CallNoArgs(methods.request_type);
    hccl_handle handle;
    if (!request || PyObject_SetAttr(request, methods.call_name, bound) ||
        !launch_one(bound, &handle)) {
        Py_XDECREF(request);
        return NULL;
    }
    set_handle(request, handle);
    return request;
}

/* The AICPU thread could enter MPI for that, and run the op of MPI's own call. */
static bool may_compare_in_background(const prepared_call *prepared) {
    return !mpi_locks_in_ops() || !is_user_op(prepared->call.arguments.signature.op);
}

static PyObject *run_nonblocking(const entry_point *entry, session *session, given_call *given,
                                 python_call *call) {
    if (session->suspended || !sort_arguments(entry, call, given->values)) {
        return forward(entry->checked_method, NULL, call);
    }
    if (session->settings->nonblocking_engine == HCCL_MPI_ITSELF) {
        return forward(entry->mpis_method, methods.no_threads, call);
    }
    PyObject *bound = bind_arguments(session, given), *result = NULL;
    if (bound == Py_None) {
        result = forward(entry->checked_method, NULL, call);
    } else if (bound && !prepared_in(bound)->call.arguments.handed_over) {
        result = launch_as_request(bound);
    } else if (bound && (!may_compare_in_background(prepared_in(bound)) ||
                         launch_one(bound, NULL))) {
        result = hand_over(entry, prepared_in(bound), call);
    }
    Py_XDECREF(bound);
    return result;
}

static PyObject *enter(bool nonblocking, bool is_typed, hccl_collective collective,
                       python_call call) {
    const entry_point *entry = &methods.entry_points[nonblocking][is_typed][collective];
    if (hccl_has_finalized()) {
        return forward(entry->mpis_method, methods.after_finalize, &call);
    }
    given_call given = {.collective = collective, .is_typed = is_typed};
    PyObject *opened = PyObject_GetAttr(call.self, methods.session_name), *result = NULL;
    if (opened == Py_None) {
        result = forward(entry->checked_method, NULL, &call);
    } else if (opened) {
        result =
            (nonblocking ? run_nonblocking : run_blocking)(entry, (session *)opened, &given, &call);
    }
    Py_XDECREF(opened);
    return result;
}

#define FORMS(X)                                                                                   \
    X(ALLREDUCE, 0) X(REDUCE, 0) X(BCAST, 0) X(SCATTER, 0) X(SCATTERV, 0) X(GATHER, 0)             \
    X(GATHERV, 0) X(ALLGATHER, 0) X(ALLGATHERV, 0) X(REDUCE_SCATTER_BLOCK, 0) X(REDUCE_SCATTER, 0) \
    X(ALLTOALL, 0) X(ALLTOALLV, 0) X(ALLTOALLV, 1) X(SCAN, 0) X(EXSCAN, 0) X(BARRIER, 0)           \
    X(NEIGHBOR_ALLGATHER, 0) X(NEIGHBOR_ALLGATHERV, 0) X(NEIGHBOR_ALLTOALL, 0)                     \
    X(NEIGHBOR_ALLTOALLV, 0) X(NEIGHBOR_ALLTOALLV, 1)

#define DEFINE_METHOD(way, name, typed)                                                            \
    static PyObject *way##_##name##_##typed(PyObject *self, PyObject *const *values,               \
                                            Py_ssize_t count, PyObject *keywords) {                \
        return enter(way, typed, HCCL_##name, (python_call){self, values, count, keywords});       \
    }
#define DEFINE_METHODS(name, typed)                                                                \
    DEFINE_METHOD(BLOCKING, name, typed) DEFINE_METHOD(NONBLOCKING, name, typed)
FORMS(DEFINE_METHODS)

#define LIST_METHOD(way, name, typed)                                                              \
    [way][typed][HCCL_##name] = (PyCFunction)(void (*)(void))way##_##name##_##typed,
#define LIST_METHODS(name, typed)                                                                  \
    LIST_METHOD(BLOCKING, name, typed) LIST_METHOD(NONBLOCKING, name, typed)
static const PyCFunction METHODS[2][2][HCCL_COLLECTIVE_COUNT] = {FORMS(LIST_METHODS)};

/* (class, nonblocking, typed, collective, checked method, MPI's method, name, docstring,
   [(parameter, role)], how many are required) */
static PyObject *make_method(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *class, *checked_method, *mpis_method, *parameters;
    const char *name, *docstring;
    int nonblocking, is_typed, collective, required;
    if (!PyArg_ParseTuple(args, "OppiOOssOi", &class, &nonblocking, &is_typed, &collective,
                          &checked_method, &mpis_method, &name, &docstring, &parameters,
                          &required)) {
        return NULL;
    }
    Py_INCREF(args); /* It owns the strings and objects below, for good. */
    entry_point *entry = &methods.entry_points[nonblocking][is_typed][collective];
    entry->count = smaller(PyList_Size(parameters), MOST_PARAMETERS);
    entry->required = required;
    entry->checked_method = checked_method;
    entry->mpis_method = mpis_method;
    for (int i = 0; i < entry->count; i++) {
        if (!PyArg_ParseTuple(PyList_GetItem(parameters, i), "Ui", &entry->names[i],
                              &entry->roles[i])) {
            return NULL;
        }
    }
    PyCFunction method = METHODS[nonblocking][is_typed][collective];
    entry->definition = (PyMethodDef){name, method, METH_FASTCALL | METH_KEYWORDS, docstring};
    return PyDescr_NewMethod((PyTypeObject *)class, &entry->definition);
}

/* (our subclass of MPI.Request, then the three reasons in `methods`) */
static PyObject *learn_methods(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "OUUU", &methods.request_type, &methods.on_device,
                          &methods.no_threads, &methods.after_finalize)) {
        return NULL;
    }
    Py_INCREF(args);
    Py_RETURN_NONE;
}

static PyObject *keep_forever(PyObject *Py_UNUSED(module), PyObject *object) {
    Py_INCREF(object);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"keep_forever", keep_forever, METH_O, NULL},
    {"learn_methods", learn_methods, METH_VARARGS, NULL},
    {"make_method", make_method, METH_VARARGS, NULL},
    {0},
};

void hccl_add_entry(uintptr_t module) {
    PyGILState_STATE state = PyGILState_Ensure(); /* cffi calls without the GIL. */
    PyObject *entry = (PyObject *)module;
    methods.session_name = PyUnicode_InternFromString("_opened");
    methods.call_name = PyUnicode_InternFromString("_call");
    if (PyModule_AddFunctions(entry, functions) || add_bound_call(entry) || add_session(entry) ||
        add_fallback(entry) || add_known_objects(entry) || add_memory_names() ||
        add_served_comms(entry)) {
        PyErr_WriteUnraisable(entry);
    }
    PyGILState_Release(state);
}
