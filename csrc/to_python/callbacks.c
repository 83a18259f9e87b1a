#define PY_SSIZE_T_CLEAN
#include "to_python/callbacks.h"

#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "engine/control.h"
#include "kernels/pthread_tools.h"
#include "to_python/gil.h"
#include "to_python/planner_process.h"
#include "to_python/session.h"

/* A thread that has used so little of the processor in a whole interval is blocked. */
static const int64_t PATIENCE = 200 * MILLISECOND, LEAST_WORK = 2 * MILLISECOND;

enum { FOR_EVER = INT_MAX }; /* As a number of intervals. */

/* Takes the GIL and does nothing, to see whether it can be had. */
#define PROBE HCCL_CALLBACK_COUNT

/* The functions of hccl_mpi/runtime/callbacks_from_c.py. */
static PyObject *callbacks, *make_error, *describe_error;

typedef struct {
    PyObject *type, *value, *traceback;
} exception;

PyObject *take_exception(void) {
    exception raised;
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    PyErr_NormalizeException(&raised.type, &raised.value, &raised.traceback);
    if (raised.traceback) {
        PyException_SetTraceback(raised.value, raised.traceback);
    }
    Py_XDECREF(raised.type);
    Py_XDECREF(raised.traceback);
    return raised.value;
}

int raise_exception(void *error) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

PyObject *raise_refusal(const char *name) {
    PyObject *cause = take_exception();
    const char *text = last_refusal.text;
    PyObject *error = PyObject_CallFunction(make_error, "zNiy", name, cause ?: Py_NewRef(Py_None),
                                            last_refusal.kind, text);
    if (error) {
        raise_exception(error);
    }
    return NULL;
}

/* The selector cannot be loaded while Python ends, or deep in a stack. */
static bool plan_elsewhere_after_error(communicator *comm, byte_string question,
                                       byte_string *answer) {
    if (!PyErr_ExceptionMatches(PyExc_ImportError) &&
        !PyErr_ExceptionMatches(PyExc_RecursionError)) {
        return false;
    }
    PyErr_Clear();
    return plan_in_another_process(comm->group->family, question, answer) || raise_refusal(NULL);
}

/* Needs the GIL. */
static bool run_callback(communicator *comm, hccl_callback callback, byte_string question,
                         byte_string *answer) {
    run_deferred_work();
    if (callback == PROBE) {
        return true;
    }
    PyObject *session = comm ? take_session(use_communicator(comm)) : Py_NewRef(Py_None);
    PyObject *result = PyObject_CallFunction(PyTuple_GetItem(callbacks, callback), "Ny#", session,
                                             question.data ?: "", (Py_ssize_t)question.bytes);
    if (!result && callback == HCCL_PLAN) {
        return plan_elsewhere_after_error(comm, question, answer);
    }
    if (result && answer) {
        answer->bytes = PyBytes_Size(result);
        if ((answer->data = malloc(answer->bytes))) {
            memcpy(answer->data, PyBytes_AsString(result), answer->bytes);
        } else {
            Py_CLEAR(result);
            PyErr_NoMemory();
        }
    }
    Py_XDECREF(result);
    return result;
}

bool ask_from_python(communicator *comm, hccl_callback callback, byte_string question,
                     byte_string *answer) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *interruption = take_exception();
    /* Our own objects must not set off a finalizer there: see frontend/python/object_calls.h. */
    bool has_paused_collector = comm && comm->object_calls.has_begun_steps && PyGC_Disable();
    bool succeeded = !(callback == HCCL_ATTEND && PyErr_CheckSignals()) &&
                     run_callback(comm, callback, question, answer);
    if (has_paused_collector) {
        PyGC_Enable();
    }
    if (!succeeded && callback == HCCL_ATTEND && PyErr_ExceptionMatches(PyExc_RecursionError)) {
        PyErr_Clear(); /* The program is near the limit, and on plain MPI would not reach it. */
        succeeded = true;
    }
    if (interruption) {
        raise_exception(interruption);
    }
    PyGILState_Release(gil);
    return succeeded;
}

/* ---- From compiled code ---- */

/* Returns the exception unless it is one of ours: a signal handler's, say. Needs the GIL. */
static PyObject *refuse_for_exception(void) {
    PyObject *error = take_exception();
    PyObject *description = PyObject_CallFunctionObjArgs(describe_error, error, NULL);
    const char *text = "Python raised an error";
    int is_ours = false;
    if (!description || !PyArg_ParseTuple(description, "yp", &text, &is_ours)) {
        PyErr_Clear();
    }
    refuse(HCCL_CALL_FAILED, "%s", text);
    Py_XDECREF(description);
    if (is_ours) {
        Py_CLEAR(error);
    }
    return error;
}

/* It leaves all as the caller had it. A signal handler's exception waits until that is in Python.
 */
static bool call_in_this_thread(communicator *comm, hccl_callback callback, byte_string question,
                                byte_string *answer) {
    fenv_t floating_point;
    feholdexcept(&floating_point);
    PyGILState_STATE gil = PyGILState_Ensure();
    exception earlier;
    PyErr_Fetch(&earlier.type, &earlier.value, &earlier.traceback);
    PyObject *postponed = NULL;
    while (Py_MakePendingCalls()) {
        Py_XDECREF(postponed);
        postponed = take_exception();
    }
    bool succeeded = run_callback(comm, callback, question, answer);
    PyObject *foreign = succeeded ? NULL : refuse_for_exception();
    if (postponed || foreign) {
        Py_AddPendingCall(raise_exception, postponed ?: foreign);
    }
    PyErr_Restore(earlier.type, earlier.value, earlier.traceback);
    PyGILState_Release(gil);
    fesetenv(&floating_point);
    return succeeded;
}

/* A callback for a thread of its own. The caller may give up on it, so it owns all that it uses. */
typedef struct {
    atomic_int uses;
    atomic_bool has_had_gil;
    sem_t ended;
    communicator *comm;
    hccl_callback callback;
    bool succeeded;
    refusal refusal;
    byte_string answer;
    size_t question_bytes;
    _Alignas(int64_t) char question[];
} delegated_call;

/* Those that their callers gave up on, and that still wait for the GIL. */
static atomic_int overdue_calls;

static void free_delegated(delegated_call *call) {
    free(call->answer.data);
    free(call);
}

static void *run_delegated(void *context) {
    delegated_call *call = context;
    fesetenv(FE_DFL_ENV);
    name_own_thread("python");
    bool has_answer = call->callback == HCCL_PLAN || call->callback == HCCL_TAKE_NOTES;
    PyGILState_STATE gil = PyGILState_Ensure();
    call->has_had_gil = true;
    call->succeeded = run_callback(call->comm, call->callback,
                                   (byte_string){call->question, call->question_bytes},
                                   has_answer ? &call->answer : NULL);
    if (!call->succeeded) {
        Py_XDECREF(refuse_for_exception());
        call->refusal = last_refusal;
    }
    if (call->comm) {
        release_communicator(call->comm);
    }
    PyGILState_Release(gil);
    sem_post(&call->ended);
    if (!--call->uses) {
        overdue_calls--;
        free_delegated(call);
    }
    return NULL;
}

static bool can_get_gil(int intervals);

/* A thread that waits for the GIL keeps waking up, so some work proves nothing. One that hardly
   ever pauses has the GIL itself, as in a long garbage collection. */
static bool is_working(const delegated_call *call, int64_t work, int64_t interval) {
    return call->has_had_gil && work >= LEAST_WORK && (work > interval / 10 * 9 || can_get_gil(1));
}

/* Returns whether the call has ended, and not stopped working for `intervals` in a row. */
static bool await_delegated(delegated_call *call, pthread_t thread, int intervals) {
    clockid_t clock;
    int64_t worked = 0, looked_ns = now_ns();
    for (int idle = 0; idle < intervals;) {
        struct timespec time;
        clock_gettime(CLOCK_REALTIME, &time);
        int64_t end = time.tv_nsec + PATIENCE, before = worked;
        if (!sem_timedwait(&call->ended,
                           &(struct timespec){time.tv_sec + end / SECOND, end % SECOND})) {
            return true;
        }
        if (errno == ETIMEDOUT) {
            if (!pthread_getcpuclockid(thread, &clock) && !clock_gettime(clock, &time)) {
                worked = time.tv_sec * SECOND + time.tv_nsec;
            }
            int64_t interval = now_ns() - looked_ns;
            looked_ns += interval;
            idle = is_working(call, worked - before, interval) ? 0 : idle + 1;
        }
    }
    return !sem_trywait(&call->ended);
}

typedef enum { FAILED, SUCCEEDED, UNREACHABLE } outcome;

static outcome call_in_new_thread(communicator *comm, hccl_callback callback, byte_string question,
                                  byte_string *answer, int intervals) {
    delegated_call *call = malloc(sizeof *call + question.bytes);
    if (!call) {
        return UNREACHABLE;
    }
    *call = (delegated_call){.uses = 2,
                             .comm = comm ? use_communicator(comm) : NULL,
                             .callback = callback,
                             .question_bytes = question.bytes};
    memcpy(call->question, question.data ?: "", question.bytes);
    sem_init(&call->ended, 0, 0);
    pthread_t thread;
    if (!start_thread_without_signals(&thread, run_delegated, call)) {
        if (comm) {
            release_communicator(comm);
        }
        free(call);
        return call_in_this_thread(comm, callback, question, answer);
    }
    if (intervals != FOR_EVER && !await_delegated(call, thread, intervals)) {
        pthread_detach(thread);
        overdue_calls++;
        if (!--call->uses) {
            overdue_calls--;
            free_delegated(call);
        }
        return UNREACHABLE;
    }
    pthread_join(thread, NULL);
    outcome result = call->succeeded;
    if (!call->succeeded) {
        last_refusal = call->refusal;
    } else if (answer) {
        *answer = call->answer;
        call->answer.data = NULL;
    }
    free_delegated(call);
    return result;
}

static bool can_get_gil(int intervals) {
    return Py_IsInitialized() &&
           call_in_new_thread(NULL, PROBE, (byte_string){0}, NULL, intervals) != UNREACHABLE;
}

static outcome call_if_reachable(communicator *comm, hccl_callback callback, byte_string question,
                                 byte_string *answer) {
    if (has_gil()) {
        return call_in_this_thread(comm, callback, question, answer);
    }
    bool has_no_substitute = callback == HCCL_PLAN && !comm->group->family->planner_command;
    int intervals = has_no_substitute ? FOR_EVER : callback == HCCL_EXPLAIN ? 10 : 1;
    if (!Py_IsInitialized() || (overdue_calls && intervals == 1)) {
        return UNREACHABLE;
    }
    bool calls_mpi = callback > HCCL_LOG_CALL;
    if (!calls_mpi || hccl_constants.threads_may_call_mpi) {
        return call_in_new_thread(comm, callback, question, answer, intervals);
    }
    return can_get_gil(intervals) ? call_in_this_thread(comm, callback, question, answer)
                                  : UNREACHABLE;
}

bool ask_from_compiled_code(communicator *comm, hccl_callback callback, byte_string question,
                            byte_string *answer) {
    outcome result = call_if_reachable(comm, callback, question, answer);
    if (result != UNREACHABLE) {
        return result || (callback != HCCL_PLAN && callback != HCCL_EXPLAIN);
    }
    if (callback == HCCL_ATTEND) {
        hccl_answer_queries();
    }
    return callback == HCCL_PLAN
               ? plan_in_another_process(comm->group->family, question, answer)
               : callback != HCCL_EXPLAIN ||
                     refuse(HCCL_CALL_FAILED, "the call failed while Python could not say why");
}

bool ask_from_monitor(hccl_callback callback, int64_t number, byte_string *answer) {
    return Py_IsInitialized() && !overdue_calls &&
           call_in_new_thread(NULL, callback, (byte_string){(char *)&number, sizeof number}, answer,
                              1) == SUCCEEDED;
}

/* (a tuple of the callbacks, then the two functions for errors) */
static PyObject *learn_callbacks(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &callbacks, &make_error, &describe_error)) {
        return NULL;
    }
    Py_INCREF(args); /* It owns them, for good. */
    set_python_hooks();
    Py_RETURN_NONE;
}

int add_callbacks(PyObject *module) {
    static PyMethodDef functions[] = {{"learn_callbacks", learn_callbacks, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions);
}
