#include "frontend/python/request_methods.h"

#include <stdlib.h>

#include "call/request.h"
#include "frontend/python/buffer_spec.h"
#include "frontend/python/direct_calls.h"
#include "mpi/calls.h"

enum { LIST_ON_STACK = 128 };

static void release_if_ended(PyObject *request) {
    if (handle_of(request) == hccl_constants.null_request) {
        replace_buffers(request, Py_NewRef(Py_None));
    }
}

/* ---- One request ---- */

static PyObject *run_on_one(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    PyObject *values[REQUEST_PARAMETER_COUNT] = {[STATUSES] = Py_None};
    word status;
    if (!may_call_directly() || !sort_arguments(it, args, count, keywords, values) ||
        !PyObject_TypeCheck(args[0], it->owner) || !read_status(values[STATUSES], &status)) {
        return run_wrapped(it, args, count, keywords);
    }
    int flag = it->function != CALL_Test;
    word arguments[] = {(word)(args[0] + 1), flag ? status : (word)&flag, status, 0};
    wrapped_call wrapped;
    begin_wrapped(&wrapped, it);
    if (!end_direct_calls(&wrapped, call_directly(it->function, arguments))) {
        if (wrapped.exception) {
            keep_open_requests(args[0]);
        }
        return NULL;
    }
    if (it->function == CALL_Start) {
        Py_RETURN_NONE;
    }
    release_if_ended(args[0]);
    return Py_NewRef(flag ? Py_True : Py_False);
}

/* ---- Lists ---- */

typedef struct {
    int first, count, flag; /* It may be only a part of the program's list. */
    int outcome; /* The index, or how many have ended. */
    PyObject **requests; /* With references: the program's list could change during the call. */
    void *handles; /* In MPI's width, as are the statuses. */
    int *indices;
    char *statuses;
} request_list;

static bool takes_one_status(mpi_function_id function) {
    return function == CALL_Waitany || function == CALL_Testany;
}

static bool takes_indices(mpi_function_id function) {
    return function == CALL_Waitsome || function == CALL_Testsome;
}

static char *status_at(request_list *list, int index) {
    return list->statuses + index * hccl_constants.status_bytes;
}

enum { WORDS_FOR_EACH_REQUEST = 3 + sizeof(mpi_status) / sizeof(word) };

static request_list empty_list_in(word *memory, size_t room) {
    return (request_list){.requests = (PyObject **)memory,
                          .handles = memory + room,
                          .indices = (int *)(memory + 2 * room),
                          .statuses = (char *)(memory + 3 * room)};
}

/* A program that drains a long list calls Waitany once for each request. If the first that is left
   is ours and has ended, the others need not be read. Returns its index, or -1. */
static int find_ended_at_front(PyObject *given) {
    for (int i = 0; the_interposer->request_count && i < Py_SIZE(given); i++) {
        PyObject *request = item(given, i);
        if (!PyObject_TypeCheck(request, (PyTypeObject *)known.request_types[0])) {
            break;
        }
        if (handle_of(request) != hccl_constants.null_request) {
            return find_ended_request(request + 1, 1) == 0 ? i : -1;
        }
    }
    return -1;
}

static bool read_requests(PyObject *given, int count, request_list *list) {
    PyTypeObject *usual = (PyTypeObject *)known.request_types[0];
    for (int i = 0; i < count; list->count = ++i) {
        PyObject *request = item(given, list->first + i);
        if (!Py_IS_TYPE(request, usual)) {
            if (!PyObject_TypeCheck(request, (PyTypeObject *)known.request_types[0])) {
                return false;
            }
            usual = Py_TYPE(request);
        }
        list->requests[i] = Py_NewRef(request);
        write_handle(list->handles, i, handle_of(request));
    }
    return true;
}

/* mpi4py lengthens a list that is too short. */
static bool read_statuses(PyObject *given, request_list *list, word *statuses) {
    *statuses = given == Py_None ? ignored_status() : (word)list->statuses;
    if (given != Py_None && (!is_plain_sequence(given) || Py_SIZE(given) < list->count)) {
        return false;
    }
    for (int i = 0; given != Py_None && i < list->count; i++) {
        if (!PyObject_TypeCheck(item(given, i), known.status_type)) {
            return false;
        }
        memcpy(status_at(list, i), hccl_constants.empty_status, hccl_constants.status_bytes);
    }
    return true;
}

static void write_statuses(PyObject *given, request_list *list) {
    for (int i = 0; i < list->count; i++) {
        PyObject *status = item(given, i);
        if (PyObject_TypeCheck(status, known.status_type)) { /* Another thread may have run. */
            memcpy(status + 1, status_at(list, i), hccl_constants.status_bytes);
        }
    }
}

static int call_on_list(mpi_function_id function, request_list *list, word statuses) {
    word arguments[6] = {list->count, (word)list->handles}, *next = arguments + 2;
    if (takes_one_status(function) || takes_indices(function)) {
        *next++ = (word)&list->outcome;
    }
    if (takes_indices(function)) {
        *next++ = (word)list->indices;
    } else if (function == CALL_Testall || function == CALL_Testany) {
        *next++ = (word)&list->flag;
    }
    *next = statuses;
    return call_directly(function, arguments);
}

static PyObject *list_indices(const request_list *list) {
    if (list->outcome == hccl_constants.undefined) {
        Py_RETURN_NONE;
    }
    PyObject *indices = PyList_New(list->outcome);
    for (int i = 0; indices && i < list->outcome; i++) {
        PyObject *index = PyLong_FromLong(list->indices[i]);
        if (!index || PyList_SetItem(indices, i, index)) {
            Py_CLEAR(indices);
        }
    }
    return indices;
}

static PyObject *result_of(mpi_function_id function, const request_list *list) {
    PyObject *flag = list->flag ? Py_True : Py_False;
    return takes_indices(function)     ? list_indices(list)
           : function == CALL_Waitany  ? PyLong_FromLong(list->outcome)
           : function == CALL_Testany  ? Py_BuildValue("iO", list->outcome, flag)
           : function == CALL_Startall ? Py_NewRef(Py_None)
                                       : Py_NewRef(flag);
}

static void write_request(const request_list *list, int index) {
    set_handle(list->requests[index], read_handle(list->handles, index));
    release_if_ended(list->requests[index]);
}

static PyObject *complete_list(method *it, request_list *list, PyObject *given, word statuses) {
    mpi_function_id function = it->function;
    list->flag = function == CALL_Waitall;
    list->outcome = hccl_constants.undefined;
    wrapped_call wrapped;
    begin_wrapped(&wrapped, it);
    bool succeeded = end_direct_calls(&wrapped, call_on_list(function, list, statuses));
    bool has_outcome = list->outcome != hccl_constants.undefined;
    if (statuses == (word)list->statuses && (has_outcome || !takes_indices(function))) {
        write_statuses(given, list);
    }
    if (succeeded && has_outcome && takes_one_status(function)) {
        write_request(list, list->outcome);
        list->outcome += list->first;
        return result_of(function, list);
    }
    for (int i = 0; i < list->count; i++) {
        write_request(list, i);
        if (wrapped.exception) {
            keep_open_requests(list->requests[i]);
        }
    }
    return succeeded ? result_of(function, list) : NULL;
}

static PyObject *run_on_list(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    PyObject *values[REQUEST_PARAMETER_COUNT] = {[STATUSES] = Py_None};
    if (!may_call_directly() || !sort_arguments(it, args, count, keywords, values) ||
        !is_plain_sequence(values[REQUESTS]) || Py_SIZE(values[REQUESTS]) > INT_MAX) {
        return run_wrapped(it, args, count, keywords);
    }
    int ended = takes_one_status(it->function) ? find_ended_at_front(values[REQUESTS]) : -1;
    size_t length = ended < 0 ? Py_SIZE(values[REQUESTS]) : 1;
    word room[LIST_ON_STACK * WORDS_FOR_EACH_REQUEST], statuses, *memory = room;
    if (length > LIST_ON_STACK &&
        !(memory = malloc(length * WORDS_FOR_EACH_REQUEST * sizeof(word)))) {
        return PyErr_NoMemory();
    }
    request_list list = empty_list_in(memory, length);
    list.first = larger(ended, 0);
    bool is_read = read_requests(values[REQUESTS], length, &list) &&
                   (takes_one_status(it->function)
                        ? read_status(values[STATUSES], &statuses)
                        : read_statuses(values[STATUSES], &list, &statuses));
    PyObject *result = is_read ? complete_list(it, &list, values[STATUSES], statuses)
                               : run_wrapped(it, args, count, keywords);
    for (int i = 0; i < list.count; i++) {
        Py_DECREF(list.requests[i]);
    }
    free(memory == room ? NULL : memory);
    return result;
}

/* (mpi4py's method, its name, its class, its parameters) */
static PyObject *make_request_method(PyObject *Py_UNUSED(module), PyObject *args) {
    method *it = new_method(args, NULL);
    PyObject *parameters;
    if (!it ||
        !PyArg_ParseTuple(args, "OsO!O!", &it->mpis_method, &it->own_name, &PyType_Type, &it->owner,
                          &PyTuple_Type, &parameters) ||
        !read_parameters(it, parameters)) {
        return NULL;
    }
    it->function = function_named(it->own_name);
    it->body = it->parameter_count && it->roles[0] == REQUESTS ? run_on_list : run_on_one;
    return (PyObject *)it;
}

int add_request_methods(PyObject *module) {
    static PyMethodDef functions[] = {
        {"make_request_method", make_request_method, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
