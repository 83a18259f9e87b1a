#include "to_python/gil.h"

#include <stdlib.h>

#include "call/communicator.h"

/* Each CPython has one of these. PyGILState_Check always says yes once there was a subinterpreter.
 */
PyAPI_FUNC(PyThreadState *) PyThreadState_GetUnchecked(void) __attribute__((weak));
PyAPI_FUNC(PyThreadState *) _PyThreadState_UncheckedGet(void) __attribute__((weak));

typedef struct deferred_work {
    void (*function)(void *);
    void *argument;
    struct deferred_work *next;
} deferred_work;

static deferred_work *_Atomic deferred;

bool has_gil(void) {
    PyThreadState *current = (PyThreadState_GetUnchecked ?: _PyThreadState_UncheckedGet)();
    return current && Py_IsInitialized() && current == PyGILState_GetThisThreadState();
}

void run_deferred_work(void) {
    for (deferred_work *work = deferred ? atomic_exchange(&deferred, NULL) : NULL, *next; work;
         work = next) {
        next = work->next;
        work->function(work->argument);
        free(work);
    }
}

static int run_as_pending_call(void *Py_UNUSED(none)) {
    run_deferred_work();
    return 0;
}

static void with_gil(void (*function)(void *), void *argument) {
    if (has_gil()) {
        function(argument);
        return;
    }
    deferred_work *work = Py_IsInitialized() ? malloc(sizeof *work) : NULL, *first = deferred;
    if (!work) {
        return;
    }
    do {
        *work = (deferred_work){function, argument, first};
    } while (!atomic_compare_exchange_weak(&deferred, &first, work));
    if (!first) {
        Py_AddPendingCall(run_as_pending_call, NULL);
    }
}

static void without_gil(void (*function)(void *), void *argument) {
    PyThreadState *state = has_gil() ? PyEval_SaveThread() : NULL;
    function(argument);
    if (state) {
        PyEval_RestoreThread(state);
    }
}

static void release_object(void *object) { Py_DECREF((PyObject *)object); }

void set_python_hooks(void) { python = (python_hooks){with_gil, without_gil, release_object}; }
