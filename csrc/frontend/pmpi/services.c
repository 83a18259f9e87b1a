#include "frontend/pmpi/services.h"

#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frontend/pmpi/plan_cache.h"

enum { SECONDS_BEFORE_WARNING = 5 };

static PyObject *services;

void set_services(PyObject *module) { services = module; }

typedef struct {
    PyObject *type, *value, *traceback;
} exception;

/* What Python must leave as the caller had it. */
typedef struct {
    PyGILState_STATE gil;
    fenv_t floating_point;
    exception earlier;
    PyObject *postponed; /* A signal handler's exception waits until the caller is in Python. */
} callers_state;

static int raise_postponed(void *error) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

static void postpone_exception(callers_state *state) {
    exception raised;
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    PyErr_NormalizeException(&raised.type, &raised.value, &raised.traceback);
    Py_XDECREF(raised.type);
    Py_XDECREF(raised.traceback);
    Py_XDECREF(state->postponed);
    state->postponed = raised.value;
}

static void *warn_unless_posted(void *has_gil) {
    struct timespec end = {time(NULL) + SECONDS_BEFORE_WARNING, 0};
    if (sem_timedwait(has_gil, &end) && errno == ETIMEDOUT) {
        fputs("hccl_mpi: a thread of compiled code needs Python's GIL to plan a collective. If the "
              "GIL's holder waits for that thread, release it there or set HCCL_MPI_INTERPOSE=0\n",
              stderr);
    }
    return NULL;
}

/* A thread that Python does not know may be working for one that keeps the GIL until it is done. */
static PyGILState_STATE take_gil(void) {
    sem_t has_gil;
    pthread_t warner;
    bool warns = !PyGILState_GetThisThreadState() && !sem_init(&has_gil, 0, 0) &&
                 !pthread_create(&warner, NULL, warn_unless_posted, &has_gil);
    PyGILState_STATE gil = PyGILState_Ensure();
    if (warns) {
        sem_post(&has_gil);
        pthread_join(warner, NULL);
    }
    return gil;
}

static void enter_python(callers_state *state) {
    feholdexcept(&state->floating_point);
    state->gil = take_gil();
    PyErr_Fetch(&state->earlier.type, &state->earlier.value, &state->earlier.traceback);
    state->postponed = NULL;
    while (Py_MakePendingCalls()) {
        postpone_exception(state);
    }
}

static void leave_python(callers_state *state) {
    if (state->postponed) {
        Py_AddPendingCall(raise_postponed, state->postponed);
    }
    PyErr_Restore(state->earlier.type, state->earlier.value, state->earlier.traceback);
    PyGILState_Release(state->gil);
    fesetenv(&state->floating_point);
}

static answer read_answer(PyObject *result) {
    answer read = {0};
    if (PyBytes_Check(result)) {
        read.plan = copy_plan(PyBytes_AsString(result), PyBytes_Size(result));
        read.error = read.plan ? NULL : strdup("ran out of memory for a plan");
    } else if (PyLong_Check(result)) {
        read.number = PyLong_AsLongLong(result);
    } else if (PyUnicode_Check(result)) {
        read.error = strdup(PyUnicode_AsUTF8AndSize(result, NULL) ?: "an error with no text");
    } else if (result != Py_None) {
        read.session = (session *)Py_NewRef(result);
    }
    return read;
}

answer ask(const char *service, session *session, long long first, long long second) {
    if (!Py_IsInitialized()) {
        return (answer){.error = strdup("the call failed after Python had ended")};
    }
    callers_state state;
    enter_python(&state);
    PyObject *result = PyObject_CallMethod(services, service, "OLL", session, first, second);
    answer read = {0};
    if (result) {
        read = read_answer(result);
        Py_DECREF(result);
    } else {
        postpone_exception(&state);
        result = PyUnicode_FromFormat("Python raised %R", state.postponed);
        read = result ? read_answer(result) : (answer){.error = strdup("Python raised an error")};
        Py_XDECREF(result);
    }
    leave_python(&state);
    return read;
}

void release_session(session *session) {
    if (Py_IsInitialized()) {
        callers_state state;
        enter_python(&state);
        Py_DECREF((PyObject *)session);
        leave_python(&state);
    }
}
