/* An op that is written in Python is called here, not through MPI_Reduce_local. Some MPIs hold
   their global lock in that. The op would then wait for the GIL, while the thread that has the GIL
   may be waiting for that lock. */
#include "frontend/python/user_ops.h"

#include "call/ops.h"
#include "engine/engine.h"
#include "frontend/python/method.h"

static struct {
    PyObject *reduce_op, *make_buffer;
    PyObject *functions; /* Its list of the ops that exist, if this MPI holds any lock in them. */
} mpi4py;

/* Takes over the references to the first two arguments. The third may be left out. */
static PyObject *call_with(PyObject *function, PyObject *first, PyObject *second, PyObject *third) {
    PyObject *args[] = {first, second, third};
    PyObject *result =
        first && second ? PyObject_Vectorcall(function, args, third ? 3 : 2, NULL) : NULL;
    Py_XDECREF(first);
    Py_XDECREF(second);
    return result;
}

static PyObject *buffer_at(void *address, int64_t bytes) {
    return call_with(mpi4py.make_buffer, PyLong_FromVoidPtr(address), PyLong_FromLongLong(bytes),
                     NULL);
}

/* With the arguments that mpi4py would give it. */
static bool call_function(PyObject *function, void *left, void *right, int64_t count,
                          const hccl_datatype *type) {
    PyObject *datatype = PyObject_CallNoArgs((PyObject *)known.datatype_type);
    if (!datatype) {
        return false;
    }
    int64_t bytes = count * type->extent;
    set_handle(datatype, type->handle);
    PyObject *result =
        call_with(function, buffer_at(left, bytes), buffer_at(right, bytes), datatype);
    set_handle(datatype, hccl_constants.null_datatype);
    Py_DECREF(datatype);
    Py_XDECREF(result);
    return result;
}

static bool apply_python_op(const void *function, void *left, void *right, int64_t count,
                            const hccl_datatype *type) {
    if (!Py_IsInitialized()) {
        return false;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    bool applied = call_function((PyObject *)function, left, right, count, type);
    if (!applied) {
        PyErr_WriteUnraisable((PyObject *)function);
    }
    PyGILState_Release(state);
    return applied;
}

/* mpi4py pickles an op as (Op.Create, (function, commutes)), and refuses one made from a handle. */
bool hold_python_op(PyObject *op, hccl_arguments *arguments, held_resources *held) {
    PyObject *recipe = PyObject_CallFunctionObjArgs(mpi4py.reduce_op, op, NULL);
    if (!recipe) {
        PyErr_Clear();
        return hold_mpi_op(handle_of(op), arguments, held);
    }
    arguments->user_op = PyTuple_GetItem(PyTuple_GetItem(recipe, 1), 0);
    arguments->apply_user_op = apply_python_op;
    return hold_object(held, recipe);
}

/* ---- Ops in MPI's own nonblocking calls ---- */

/* Every message asks. The list never changes its length. */
bool ops_may_hold_lock(void) {
    const python_list *list = (python_list *)mpi4py.functions;
    uintptr_t differences = 0;
    for (Py_ssize_t i = 0; list && i < list->base.ob_size; i++) {
        differences |= (uintptr_t)list->items[i] ^ (uintptr_t)Py_None;
    }
    return differences;
}

/* (Op.__reduce__, buffer.fromaddress, mpi4py's list or None) */
PyObject *learn_ops(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *functions;
    if (!PyArg_ParseTuple(args, "OOO", &mpi4py.reduce_op, &mpi4py.make_buffer, &functions)) {
        return NULL;
    }
    Py_INCREF(args); /* It owns them, for good. */
    if (PyList_Check(functions)) {
        mpi4py.functions = functions;
    }
    if (hccl_constants.locks_in_ops) {
        hccl_avoid_background_polls(ops_may_hold_lock);
    }
    Py_RETURN_NONE;
}
