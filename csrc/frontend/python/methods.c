#include "frontend/python/methods.h"

#include "frontend/python/bound_call.h"
#include "frontend/python/wrapped_call.h"
#include "to_python/callbacks.h"
#include "to_python/session.h"

static PyObject *counts_name;

/* The interposer lets its collectives and constructors pass. */
static PyObject *call_in_mpi(PyObject *function, PyObject *const *args, size_t count,
                             PyObject *keywords) {
    from_python.calls_for_mpi++;
    PyObject *result = call_mpi4py(function, args, count, keywords);
    from_python.calls_for_mpi--;
    return result;
}

/* ---- Collectives ---- */

/* For the steps that Python takes: `comm.<step>(*the fields of an Invocation)`. */
static PyObject *take_step(const char *step, PyObject *comm, const python_call *call) {
    PyObject *const *values = call->values;
    return PyObject_CallMethod(comm, step, "iOOOOOi", call->given.collective,
                               values[SEND] ?: Py_None, values[RECEIVE], values[COUNTS] ?: Py_None,
                               values[OP] ?: Py_None, values[ROOT] ?: Py_False,
                               call->given.is_typed);
}

static PyObject *call_mpis_method(const method *it, PyObject *comm, const python_call *call) {
    PyObject *args[1 + MOST_PARAMETERS] = {comm};
    for (int i = 0; i < it->parameter_count; i++) {
        args[1 + i] = call->values[it->roles[i]];
    }
    if (it->mode != PERSISTENT || !hccl_constants.has_faulty_persistent_calls) {
        PyObject *result = call_in_mpi(it->mpis_method, args, 1 + it->parameter_count, NULL);
        if (result || it->mode != PERSISTENT ||
            !PyErr_ExceptionMatches(PyExc_NotImplementedError)) {
            return result;
        }
        PyErr_Clear();
    }
    PyObject *list = PyList_New(0);
    for (int i = 1; list && i < it->parameter_count; i++) { /* The last one is `info`. */
        PyList_Append(list, args[i]);
    }
    return PyObject_CallMethod(comm, "_make_restartable", "sN", it->name, list);
}

/* Our requests keep their buffers alive, which not all of mpi4py's do. */
static PyObject *hand_over(const method *it, PyObject *comm, const python_call *call) {
    PyObject *result = call_mpis_method(it, comm, call);
    for (int side = SEND; it->mode != BLOCKING && side <= RECEIVE; side++) {
        if (result && call->values[side] && !keep_with_request(result, call->values[side])) {
            Py_CLEAR(result);
        }
    }
    return result;
}

static bool prepare(const method *it, request *made, python_call *call) {
    if ((made->reason = reason_for_all(made->comm, it->mode, it->is_typed)) ||
        prepare_call(made, call)) {
        return true;
    }
    return raise_refusal(it->name);
}

static bool dispatch_without_gil(request *made, call_mode mode) {
    bool succeeded;
    Py_BEGIN_ALLOW_THREADS
    succeeded = dispatch(made, mode, ask_from_python);
    Py_END_ALLOW_THREADS
    return succeeded || raise_refusal(NULL);
}

static PyObject *run_blocking(const method *it, PyObject *comm, PyObject *session,
                              python_call *call) {
    request made;
    begin_blocking_request(&made, comm_of(session), true);
    PyObject *result = NULL;
    bool goes_on = prepare(it, &made, call);
    if (goes_on && !made.reason && submit_if_small(&made)) {
        result = made.call.outcome == CALL_DONE ? Py_NewRef(Py_None) : await_result(&made);
    } else if (goes_on && dispatch_without_gil(&made, BLOCKING)) {
        result = made.reason ? hand_over(it, comm, call) : Py_NewRef(Py_None);
    }
    end_blocking_request(&made);
    return result;
}

static PyObject *make_request(const method *it, PyObject *comm, PyObject *session,
                              python_call *call) {
    PyObject *bound = new_bound_call(session), *result = NULL;
    request *made = bound ? request_in(bound) : NULL;
    if (made && prepare(it, made, call) && dispatch_without_gil(made, it->mode)) {
        result = made->reason ? hand_over(it, comm, call) : as_mpi4py_request(bound);
    }
    Py_XDECREF(bound);
    return result;
}

static PyObject *run_collective(method *it, PyObject *const *args, size_t count,
                                PyObject *keywords) {
    python_call call = {.given = {it->collective, it->is_typed}};
    if (!sort_arguments(it, args, count, keywords, call.values)) {
        return PyObject_Vectorcall(it->mpis_method, args, count, keywords); /* For its TypeError. */
    }
    observed_call observed = enter_call(it->own_name, 0);
    PyObject *comm = args[0], *session = PyObject_GetAttr(comm, session_name), *result = NULL;
    if (session == Py_None) {
        Py_DECREF(session);
        session = PyObject_CallMethod(comm, "_session_unless_in_mpi", "i", it->mode != NONBLOCKING);
    }
    if (session == Py_None) {
        result = hand_over(it, comm, &call);
    } else if (session) {
        call.given.comm = handle_of(comm);
        PyObject *counts = call.values[COUNTS] == Py_None
                               ? take_step("_gather_recvcounts", comm, &call)
                               : Py_NewRef(call.values[COUNTS] ?: Py_None);
        if ((call.values[COUNTS] = counts)) {
            result = (it->mode == BLOCKING ? run_blocking : make_request)(it, comm, session, &call);
            Py_DECREF(counts);
        }
    }
    Py_XDECREF(session);
    leave_call(observed);
    return result;
}

/* ---- Wrappers ---- */

/* MPI runs the call, and the communicator's `_handed_to_mpi` counts it. */
static PyObject *run_counted(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    PyObject *result = call_in_mpi(it->mpis_method, args, count, keywords);
    PyObject *counts =
        result && ARGUMENT_COUNT(count) ? PyObject_GetAttr(args[0], counts_name) : NULL;
    PyObject *old = counts ? PyDict_GetItem(counts, it->reason) : NULL;
    PyObject *new = counts ? PyLong_FromLongLong(old ? PyLong_AsLongLong(old) + 1 : 1) : NULL;
    if (!new || PyDict_SetItem(counts, it->reason, new)) {
        Py_CLEAR(result);
    }
    Py_XDECREF(new);
    Py_XDECREF(counts);
    return result;
}

/* ---- For Python ---- */

/* (mpi4py's method, its name[, the reason under which its calls are counted]) */
static PyObject *wrap_method(PyObject *Py_UNUSED(module), PyObject *args) {
    method *it = new_method(args, Py_SIZE(args) > 2 ? run_counted : run_wrapped);
    return it && PyArg_ParseTuple(args, "Os|U", &it->mpis_method, &it->own_name, &it->reason)
               ? (PyObject *)it
               : NULL;
}

/* (mpi4py's method, its name, the blocking form's name, collective, typed, mode,
   ((parameter, role[, default]), ...)) */
static PyObject *make_collective(PyObject *Py_UNUSED(module), PyObject *args) {
    method *it = new_method(args, run_collective);
    PyObject *parameters;
    if (!it ||
        !PyArg_ParseTuple(args, "OssipiO!", &it->mpis_method, &it->own_name, &it->name,
                          &it->collective, &it->is_typed, &it->mode, &PyTuple_Type, &parameters)) {
        return NULL;
    }
    return read_parameters(it, parameters) ? (PyObject *)it : NULL;
}

/* (function, *arguments, **keywords) */
static PyObject *call_function_in_mpi(PyObject *Py_UNUSED(module), PyObject *const *args,
                                      Py_ssize_t count, PyObject *keywords) {
    return count ? call_in_mpi(args[0], args + 1, count - 1, keywords)
                 : PyErr_Format(PyExc_TypeError, "call_in_mpi got no function");
}

/* The same, for what the profile shows as one call. */
static PyObject *set_up_in_mpi(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    observed_call observed = enter_call("set-up", 0);
    PyObject *result = call_function_in_mpi(module, args, count, NULL);
    leave_call(observed);
    return result;
}

int add_methods(PyObject *module) {
    static PyMethodDef functions[] = {
        {"wrap_method", wrap_method, METH_VARARGS, NULL},
        {"make_collective", make_collective, METH_VARARGS, NULL},
        {"set_up_in_mpi", (PyCFunction)(void (*)(void))set_up_in_mpi, METH_FASTCALL, NULL},
        {"call_in_mpi", (PyCFunction)(void (*)(void))call_function_in_mpi,
         METH_FASTCALL | METH_KEYWORDS, NULL},
        {0},
    };
    counts_name = PyUnicode_InternFromString("_handed_to_mpi");
    return PyModule_AddFunctions(module, functions);
}
