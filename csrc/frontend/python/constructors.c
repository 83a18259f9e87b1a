#include "frontend/python/constructors.h"

#include "frontend/pmpi/served_comms.h"
#include "frontend/python/known_objects.h"
#include "frontend/python/method.h"
#include "to_python/callbacks.h"
#include "to_python/session.h"

static PyObject *free_name, *no_arguments;

/* Of hccl_mpi/api/base_comm.py. */
static PyTypeObject *intracomm_class;
static newfunc new_mpi4py_comm;
static PyObject *counterparts, *own_classes, *fabrics_between_jobs;

/* The child's session, or None for a null handle. */
static PyObject *session_for_child(PyObject *parents_session, PyObject *parent, PyObject *child,
                                   constructor_kind kind, bool is_pending) {
    communicator *made;
    PyThreadState *lender = kind == SAME_RANKS ? NULL : PyEval_SaveThread(); /* Others ask MPI. */
    bool succeeded = follow_constructor(comm_of(parents_session), kind, handle_of(parent),
                                        handle_of(child), is_pending, ask_from_python, &made);
    if (lender) {
        PyEval_RestoreThread(lender);
    }
    return succeeded ? take_session(made) : raise_refusal(NULL);
}

/* Takes the reference over. */
static PyObject *as_our_class(PyObject *plain) {
    PyObject *class = PyObject_GetItem(counterparts, (PyObject *)Py_TYPE(plain));
    PyObject *args = class ? PyTuple_Pack(1, plain) : NULL;
    PyObject *ours = args ? new_mpi4py_comm((PyTypeObject *)class, args, NULL) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(class);
    Py_DECREF(plain);
    return ours;
}

static bool adopt(PyObject *parent, PyObject *child, constructor_kind kind) {
    PyObject *parents = PyObject_GetAttr(parent, session_name), *result = NULL;
    if (parents == Py_None) {
        result = PyObject_CallMethod(parent, "_adopt", "Oi", child, kind);
    } else if (parents && (result = session_for_child(parents, parent, child, kind, false)) &&
               PyObject_SetAttr(child, session_name, result)) {
        Py_CLEAR(result);
    }
    Py_XDECREF(parents);
    Py_XDECREF(result);
    return result;
}

/* The interposer must let the call pass, or it would make a second session for the child. */
static PyObject *construct(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    from_python.calls_for_mpi++;
    PyObject *child = PyObject_Vectorcall(it->mpis_method, args, count, keywords);
    from_python.calls_for_mpi--;
    if (child && it->kind != SAME_RANKS) {
        child = as_our_class(child);
    }
    if (child && !adopt(args[0], child, it->kind)) {
        Py_CLEAR(child);
    }
    return child;
}

/* mpi4py's Dup calls `__new__` with the class alone, which leaves nothing to check. */
static PyObject *new_object(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    bool is_blank = ARGUMENT_COUNT(count) == 1 && !keywords && PyType_Check(args[0]) &&
                    PyType_IsSubtype((PyTypeObject *)args[0], intracomm_class);
    return is_blank ? new_mpi4py_comm((PyTypeObject *)args[0], no_arguments, NULL)
                    : PyObject_Vectorcall(it->mpis_method, args, count, keywords);
}

/* A program's own class may have another Free in line, so that and all else that is unusual is left
   to the method in Python. */
static PyObject *free_object(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    bool is_usual = ARGUMENT_COUNT(count) == 1 && !keywords && !PySet_Size(fabrics_between_jobs) &&
                    PySet_Contains(own_classes, (PyObject *)Py_TYPE(args[0])) == 1;
    PyObject *attributes = is_usual ? PyObject_GenericGetDict(args[0], NULL) : NULL;
    if (is_usual && !attributes) {
        return NULL;
    }
    PyObject *own = is_usual && PyDict_Size(attributes) == 1
                        ? PyDict_GetItem(attributes, session_name)
                        : NULL;
    /* mpi4py frees without the GIL. A last use that ended there would need a deferred call. */
    communicator *comm = own && own != Py_None ? use_communicator(comm_of(own)) : NULL;
    /* It is looked up each time, since the pytest plugin replaces mpi4py's. */
    PyObject *next = comm ? PyObject_GetAttr((PyObject *)intracomm_class, free_name)
                          : Py_NewRef(it->mpis_method);
    PyObject *result = next ? PyObject_Vectorcall(next, args, count, keywords) : NULL;
    Py_XDECREF(next);
    if (result && comm) {
        PyDict_Clear(attributes);
    }
    if (comm) {
        release_communicator(comm);
    }
    Py_XDECREF(attributes);
    return result;
}

/* ---- For Python ---- */

/* (MPI.Intracomm, our class for each of mpi4py's, the set of all our classes, and that of the
   fabrics between jobs) */
static PyObject *learn_comms(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!OOO", &PyType_Type, &intracomm_class, &counterparts,
                          &own_classes, &fabrics_between_jobs)) {
        return NULL;
    }
    Py_INCREF(args); /* It owns them, for good. */
    new_mpi4py_comm = PyType_GetSlot(intracomm_class, Py_tp_new);
    Py_RETURN_NONE;
}

/* (mpi4py's method, a `constructor_kind`) */
static PyObject *make_constructor(PyObject *Py_UNUSED(module), PyObject *args) {
    method *it = new_method(args, construct);
    return it && PyArg_ParseTuple(args, "Oi", &it->mpis_method, &it->kind) ? (PyObject *)it : NULL;
}

static PyObject *make_new(PyObject *Py_UNUSED(module), PyObject *method_in_python) {
    return in_front_of(method_in_python, new_object);
}

static PyObject *make_free(PyObject *Py_UNUSED(module), PyObject *method_in_python) {
    return in_front_of(method_in_python, free_object);
}

/* (the parent's session, the parent, the child, a `constructor_kind`, whether MPI is still making
   the child) */
static PyObject *derive(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *parents_session, *parent, *child;
    int kind, is_pending;
    return PyArg_ParseTuple(args, "OOOip", &parents_session, &parent, &child, &kind, &is_pending)
               ? session_for_child(parents_session, parent, child, kind, is_pending)
               : NULL;
}

int add_constructors(PyObject *module) {
    static PyMethodDef functions[] = {
        {"learn_comms", learn_comms, METH_VARARGS, NULL},
        {"make_constructor", make_constructor, METH_VARARGS, NULL},
        {"make_new", make_new, METH_O, NULL},
        {"make_free", make_free, METH_O, NULL},
        {"derive", derive, METH_VARARGS, NULL},
        {0},
    };
    free_name = PyUnicode_InternFromString("Free");
    no_arguments = PyTuple_New(0);
    return PyModule_AddFunctions(module, functions);
}
