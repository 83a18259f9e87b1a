#include "to_python/session.h"

#include <stdlib.h>

#include "call/request.h"
#include "engine/lifecycle.h"
#include "to_python/gil.h"

PyObject *session_name;
static PyTypeObject *session_class;

/* It takes over a use of the communicator, unless it fails. */
static PyObject *new_session(communicator *comm) {
    PyObject *made = PyType_GenericAlloc(session_class, 0);
    if (made) {
        ((session *)made)->comm = comm;
        comm->session = made;
    }
    return made;
}

PyObject *session_of(communicator *comm) {
    PyObject *found = comm->session;
    /* One that is being destroyed is still there while its finalizers run. */
    if (found && Py_REFCNT(found) > 0) {
        Py_INCREF(found);
    } else if ((found = new_session(comm))) {
        use_communicator(comm);
    }
    if (found && !comm->kept_session) {
        comm->kept_session = Py_NewRef(found);
    }
    return found;
}

PyObject *take_session(communicator *comm) {
    if (!comm) {
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    bool is_only_use = comm->uses == 1;
    PyObject *found = is_only_use ? new_session(comm) : session_of(comm);
    if (!is_only_use || !found) {
        release_communicator(comm);
    }
    return found;
}

static void deallocate(PyObject *self) {
    communicator *comm = comm_of(self);
    comm->session = comm->session == self ? NULL : comm->session;
    release_communicator(comm);
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *made_or_no_memory(communicator *comm) {
    return comm ? take_session(comm) : PyErr_NoMemory();
}

/* (the class of all sessions, a Family, the address of its `hccl_family`, a key) */
static PyObject *first_session(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *class, *family;
    unsigned long long address, key;
    if (!PyArg_ParseTuple(args, "OOKK", &class, &family, &address, &key)) {
        return NULL;
    }
    session_class = session_class ?: (PyTypeObject *)Py_NewRef(class);
    Py_INCREF(family);
    return made_or_no_memory(first_communicator((const hccl_family *)address, family, key));
}

static PyObject *make_queue(PyObject *self, PyObject *Py_UNUSED(none)) {
    communicator *queue;
    Py_BEGIN_ALLOW_THREADS
    queue = further_queue(comm_of(self));
    Py_END_ALLOW_THREADS
    if (queue) {
        Py_XDECREF(session_of(queue->parent)); /* Its errors are the parent's. */
    }
    return made_or_no_memory(queue);
}

static PyObject *list_sessions(const communicator *parent) {
    run_deferred_work();
    communicator **comms = list_communicators(parent);
    PyObject *list = comms ? PyList_New(0) : PyErr_NoMemory();
    for (communicator **each = comms; comms && *each; each++) {
        PyObject *found = take_session(*each);
        if (list && (!found || PyList_Append(list, found))) {
            Py_CLEAR(list);
        }
        Py_XDECREF(found);
    }
    free(comms);
    return list;
}

static PyObject *all_sessions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return list_sessions(NULL);
}

static PyObject *session_with_key(PyObject *Py_UNUSED(module), PyObject *key) {
    return take_session(communicator_with_key(PyLong_AsUnsignedLongLongMask(key)));
}

static PyObject *release_ended(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    release_ended_requests();
    run_deferred_work();
    Py_RETURN_NONE;
}

static PyObject *copy_of(const void *data, size_t bytes) {
    return PyBytes_FromStringAndSize(data, bytes);
}

#define ATTRIBUTES(X)                                                                    \
    X(rank, PyLong_FromLong(comm->settings->rank))                                       \
    X(size, PyLong_FromLong(comm->settings->size))                                       \
    X(key, PyLong_FromUnsignedLongLong(hccl_comm_key(comm->queue)))                      \
    X(address, PyLong_FromVoidPtr(comm->queue))                                          \
    X(family, Py_NewRef(comm->group->first->family_owner))                               \
    X(parent, comm->parent ? session_of(comm->parent) : Py_NewRef(Py_None))              \
    X(queues, list_sessions(comm))                                                       \
    X(packed_members, copy_of(comm->group->members, comm->settings->size * sizeof(int))) \
    X(packed_hand_overs, copy_of((void *)comm->handed_over, sizeof comm->handed_over))

#define NUMBERS(X) X(suspended) X(shape) X(queues_made)

#define DEFINE_GETTER(name, value)                                          \
    static PyObject *get_##name(PyObject *self, void *Py_UNUSED(closure)) { \
        communicator *comm = comm_of(self);                                 \
        return value;                                                       \
    }
#define DEFINE_NUMBER(name)                                                            \
    DEFINE_GETTER(name, PyLong_FromUnsignedLongLong(comm->name))                       \
    static int set_##name(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) { \
        comm_of(self)->name = PyLong_AsUnsignedLongLongMask(value);                    \
        return PyErr_Occurred() ? -1 : 0;                                              \
    }
ATTRIBUTES(DEFINE_GETTER)
NUMBERS(DEFINE_NUMBER)

#define LIST_GETTER(attribute, value) {.name = #attribute, .get = get_##attribute},
#define LIST_NUMBER(number) {.name = #number, .get = get_##number, .set = set_##number},

int add_session(PyObject *module) {
    static PyMethodDef methods[] = {{"make_queue", make_queue, METH_NOARGS, NULL}, {0}};
    static PyGetSetDef properties[] = {ATTRIBUTES(LIST_GETTER) NUMBERS(LIST_NUMBER){0}};
    static PyMethodDef functions[] = {
        {"first_session", first_session, METH_VARARGS, NULL},
        {"sessions", all_sessions, METH_NOARGS, NULL},
        {"session_with_key", session_with_key, METH_O, NULL},
        {"release_ended", release_ended, METH_NOARGS, NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {"hccl_mpi.NativeSession", sizeof(session), 0,
                        Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    session_name = PyUnicode_InternFromString("_opened");
    PyObject *type = PyType_FromSpec(&spec);
    return !type || PyModule_AddObject(module, "NativeSession", type) ||
           PyModule_AddFunctions(module, functions);
}
