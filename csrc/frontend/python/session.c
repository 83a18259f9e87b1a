#include "frontend/python/session.h"

#include <structmember.h>

static session *newest;

static struct {
    PyObject *settings, *plans;
} names;

/* `setup` is a hccl_mpi.runtime.setup.Setup. */
static const hccl_comm_settings *settings_in(PyObject *setup) {
    PyObject *address = PyObject_GetAttr(setup, names.settings);
    void *settings = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return settings;
}

static PyObject *make_session(PyTypeObject *type, PyObject *setup,
                              const hccl_comm_settings *settings, uint64_t key) {
    session *made = (session *)PyType_GenericAlloc(type, 0);
    if (!made || !(made->fast_plans = PyObject_GetAttr(setup, names.plans))) {
        Py_XDECREF((PyObject *)made);
        return NULL;
    }
    made->settings = settings;
    made->setup = Py_NewRef(setup);
    Py_BEGIN_ALLOW_THREADS
    made->comm = hccl_comm_new(settings, key);
    Py_END_ALLOW_THREADS
    if (!made->comm) {
        Py_DECREF(made);
        return PyErr_NoMemory();
    }
    if ((made->older = newest)) {
        newest->newer = made;
    }
    return (PyObject *)(newest = made);
}

/* (setup, key) */
static PyObject *new_session(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *setup;
    unsigned long long key;
    const hccl_comm_settings *settings =
        PyArg_ParseTuple(args, "OK", &setup, &key) ? settings_in(setup) : NULL;
    return settings ? make_session(type, setup, settings, key) : NULL;
}

static void deallocate(PyObject *object) {
    session *self = (session *)object;
    if (self->comm) {
        *(self->newer ? &self->newer->older : &newest) = self->older;
        if (self->older) {
            self->older->newer = self->newer;
        }
        Py_BEGIN_ALLOW_THREADS
        hccl_comm_free(self->comm);
        Py_END_ALLOW_THREADS
    }
    Py_XDECREF(self->fast_plans);
    Py_XDECREF(self->setup);
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

/* (setup or None[, serial]). With None it only counts the constructor call. */
static PyObject *derive(PyObject *object, PyObject *const *args, Py_ssize_t count) {
    session *self = (session *)object;
    if (count < 1) {
        return PyErr_Format(PyExc_TypeError, "derive got no arguments");
    }
    uint64_t serial =
        count > 1 ? PyLong_AsUnsignedLongLongMask(args[1]) : ++self->constructor_calls;
    if (args[0] == Py_None) {
        Py_RETURN_NONE;
    }
    const hccl_comm_settings *settings = settings_in(args[0]);
    if (!settings) {
        return NULL;
    }
    uint64_t key = hccl_child_key(self->comm, serial, settings);
    return make_session(Py_TYPE(object), args[0], settings, key);
}

static PyObject *set_neighborhood(PyObject *self, PyObject *address) {
    ((session *)self)->neighborhood = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *get_key(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(hccl_comm_key(((session *)self)->comm));
}

static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((session *)self)->comm);
}

/* A session that is being destroyed is still listed while its finalizers run. */
static bool is_alive(session *each) { return Py_REFCNT((PyObject *)each) > 0; }

/* The newest comes first. */
static PyObject *list_sessions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    PyObject *list = PyList_New(0);
    for (session *each = newest; list && each; each = each->older) {
        if (is_alive(each) && PyList_Append(list, (PyObject *)each)) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *session_with_key(PyObject *Py_UNUSED(module), PyObject *key) {
    uint64_t wanted = PyLong_AsUnsignedLongLongMask(key);
    session *each = newest;
    while (each && !(hccl_comm_key(each->comm) == wanted && is_alive(each))) {
        each = each->older;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(each ? (PyObject *)each : Py_None);
}

int add_session(PyObject *module) {
    static PyMethodDef methods[] = {
        {"derive", (PyCFunction)(void (*)(void))derive, METH_FASTCALL, NULL},
        {"set_neighborhood", set_neighborhood, METH_O, NULL},
        {0},
    };
    static PyMemberDef members[] = {
        {"setup", T_OBJECT_EX, offsetof(session, setup), READONLY, NULL},
        {"fast_plans", T_OBJECT_EX, offsetof(session, fast_plans), 0, NULL},
        {"suspended", T_BOOL, offsetof(session, suspended), 0, NULL},
        {0},
    };
    static PyGetSetDef properties[] = {
        {.name = "key", .get = get_key}, {.name = "address", .get = get_address}, {0}};
    static PyMethodDef functions[] = {
        {"sessions", list_sessions, METH_NOARGS, NULL},
        {"session_with_key", session_with_key, METH_O, NULL},
        {0},
    };
    PyType_Slot slots[] = {{Py_tp_new, new_session}, {Py_tp_dealloc, deallocate},
                           {Py_tp_methods, methods}, {Py_tp_members, members},
                           {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {"hccl_mpi.NativeSession", sizeof(session), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    names.settings = PyUnicode_InternFromString("settings_address");
    names.plans = PyUnicode_InternFromString("fast_plans");
    PyObject *type = PyType_FromSpec(&spec);
    return !type || PyModule_AddObject(module, "NativeSession", type) ||
           PyModule_AddFunctions(module, functions);
}
