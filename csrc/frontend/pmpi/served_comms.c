#include "frontend/pmpi/served_comms.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUCKET_BITS = 10 };

/* mpiexec drops what it has not forwarded when a handler aborts the job. */
static const int64_t TIME_FOR_OUTPUT = 200 * MILLISECOND;

static struct {
    pthread_mutex_t mutex;
    served_comm *buckets[1 << BUCKET_BITS];
    _Atomic uint64_t changes;
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changes = 1};

/* Needs the mutex. */
static served_comm **link_to(hccl_handle handle) {
    served_comm **link = &table.buckets[bucket_of(handle, BUCKET_BITS)];
    while (*link && (*link)->handle != handle) {
        link = &(*link)->next;
    }
    return link;
}

served_comm *find_served(hccl_handle handle) {
    static _Thread_local struct {
        uint64_t changes;
        hccl_handle handle;
        served_comm *comm;
    } last;
    if (last.changes != table.changes || last.handle != handle) {
        pthread_mutex_lock(&table.mutex);
        last.changes = table.changes;
        last.handle = handle;
        last.comm = *link_to(handle);
        pthread_mutex_unlock(&table.mutex);
    }
    return last.comm;
}

served_comm *new_served(hccl_handle handle, session *session, bool keeps_plans) {
    served_comm *comm = malloc(sizeof *comm);
    if (comm) {
        *comm = (served_comm){handle, session, keeps_plans, .owners = 1};
    } else {
        release_session(session);
    }
    return comm;
}

void release_served(served_comm *comm) {
    if (comm && atomic_fetch_sub(&comm->owners, 1) == 1) {
        clear_plans(&comm->plans);
        release_session(comm->session);
        free(comm->repeats);
        free(comm);
    }
}

/* Either may be NULL: to replace whatever has the handle, or to put nothing in its place. */
static void replace(hccl_handle handle, const served_comm *expected, served_comm *successor) {
    pthread_mutex_lock(&table.mutex);
    served_comm **link = link_to(handle), *old = expected && *link != expected ? NULL : *link;
    if (old) {
        *link = old->next;
    }
    if (successor) {
        successor->next = *link;
        *link = successor;
    }
    table.changes++;
    pthread_mutex_unlock(&table.mutex);
    release_served(old);
}

void stop_serving(served_comm *comm) { replace(comm->handle, comm, NULL); }

/* ---- Stalls and errors ---- */

int report_error(const served_comm *comm, const char *message) {
    fprintf(stderr, "hccl_mpi: rank %d: %s\n", comm->session->settings->rank, message);
    nap(TIME_FOR_OUTPUT);
    bool was_freed = !find_served(comm->handle);
    hccl_handle handle = was_freed ? hccl_loaded_mpi()->comm_self : comm->handle;
    return hccl_call_error_handler(handle, message);
}

int report_answer(const served_comm *comm, answer failed) {
    int code = report_error(comm, failed.error ?: "ran out of memory");
    free(failed.error);
    return code;
}

void attend(const served_comm *comm) { free(ask("attend", comm->session, 0, 0).error); }

void await_call(const served_comm *comm, const hccl_call *call) {
    while (!hccl_wait(call, ATTENTION_INTERVAL)) {
        attend(comm);
    }
}

int outcome_of(const served_comm *comm, const hccl_call *call) {
    return call->outcome == CALL_FAILED
               ? report_answer(comm, ask("explain_failure", comm->session, call->began, 0))
               : 0;
}

/* ---- For Python ---- */

/* (session, handle, whether plans may be kept) */
static PyObject *serve(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner;
    unsigned long long handle;
    int keeps_plans;
    if (!PyArg_ParseTuple(args, "OKp", &owner, &handle, &keeps_plans)) {
        return NULL;
    }
    served_comm *comm = new_served(as_handle(handle), (session *)Py_NewRef(owner), keeps_plans);
    if (!comm) {
        return PyErr_NoMemory();
    }
    replace(comm->handle, NULL, comm);
    Py_RETURN_NONE;
}

/* (function, *arguments, **keywords) */
static PyObject *call_past_door(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    PyObject *function = PyTuple_GetItem(args, 0), *result = NULL;
    PyObject *rest = function ? PyTuple_GetSlice(args, 1, PY_SSIZE_T_MAX) : NULL;
    if (rest) {
        calls_mpi_itself++;
        result = PyObject_Call(function, rest, keywords);
        calls_mpi_itself--;
        Py_DECREF(rest);
    }
    return result;
}

int add_served_comms(PyObject *module) {
    static PyMethodDef functions[] = {
        {"serve", serve, METH_VARARGS, NULL},
        {"past_door", (PyCFunction)(void (*)(void))call_past_door, METH_VARARGS | METH_KEYWORDS, 0},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
