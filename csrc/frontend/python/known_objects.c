#include "frontend/python/known_objects.h"

#include <string.h>

#include "frontend/python/user_ops.h"

known_objects known;

hccl_handle handle_of(PyObject *object) {
    void *handle = handle_address(object);
    return known.handle_bytes == sizeof(int) ? (hccl_handle) * (int *)handle
                                             : (hccl_handle) * (void **)handle;
}

void set_handle(PyObject *object, hccl_handle handle) {
    if (known.handle_bytes == sizeof(int)) {
        *(int *)handle_address(object) = handle;
    } else {
        *(void **)handle_address(object) = (void *)handle;
    }
}

/* ---- Elements, as Python has described them lately ---- */

enum { NOTATION_BITS = 2, LONGEST_CODE = 7, MOST_DESCRIPTIONS = 64 };

typedef struct {
    uint64_t key;
    PyObject *name;     /* Keeps a dtype's address from being reused. */
    hccl_datatype type; /* Its size is 0 if only Python reads it. */
} description;

static struct {
    description each[MOST_DESCRIPTIONS];
    unsigned count;
} recent;

static const description *recall(uint64_t key) {
    for (unsigned i = 0; i < MOST_DESCRIPTIONS && i < recent.count; i++) {
        if (recent.each[i].key == key) {
            return &recent.each[i];
        }
    }
    return NULL;
}

/* Takes over the reference to `name`. */
static bool learn(uint64_t key, PyObject *name, hccl_datatype *type) {
    int written_in = key & ((1 << NOTATION_BITS) - 1);
    PyObject *row =
        name ? PyObject_CallFunction(known.describe_in_python, "iO", written_in, name) : NULL;
    unsigned long long handle;
    long long size;
    *type = (hccl_datatype){.one_run = true, .predefined = true, .pair_value = HCCL_NOT_A_PAIR};
    bool described =
        row && PyArg_ParseTuple(row, "LbbK", &size, &type->element, &type->element_bytes, &handle);
    Py_XDECREF(row);
    if (described) {
        type->handle = handle;
        type->size = type->extent = type->true_end = size;
        description *oldest = &recent.each[recent.count++ % MOST_DESCRIPTIONS];
        PyObject *forgotten = oldest->name;
        *oldest = (description){key, name, *type};
        name = forgotten;
    }
    Py_XDECREF(name);
    return described && size;
}

static bool copy_description(const description *found, hccl_datatype *type) {
    *type = found->type;
    return type->size;
}

bool describe_dtype(PyObject *dtype, hccl_datatype *type) {
    uint64_t key = (uintptr_t)dtype | NUMPY_DTYPE;
    const description *found = recall(key);
    return found ? copy_description(found, type) : learn(key, Py_NewRef(dtype), type);
}

static bool describe_code(type_notation written_in, const char *code, hccl_datatype *type) {
    uint64_t letters = 0;
    for (int i = 0; code[i]; i++) {
        if (i == LONGEST_CODE) {
            return false;
        }
        letters = letters << 8 | (uint8_t)code[i];
    }
    uint64_t key = letters << NOTATION_BITS | written_in;
    const description *found = recall(key);
    return found ? copy_description(found, type) : learn(key, PyUnicode_FromString(code), type);
}

bool describe_format(const char *format, hccl_datatype *type) {
    return describe_code(BUFFER_FORMAT, format ? format : "B", type);
}

bool describe_dlpack(int code, int bits, hccl_datatype *type) {
    uint64_t key = (code << 8 | bits) << NOTATION_BITS | DLPACK_TYPE;
    const description *found = recall(key);
    return found ? copy_description(found, type)
                 : learn(key, Py_BuildValue("ii", code, bits), type);
}

/* ---- Datatypes and ops ---- */

static void release_datatype(void *datatype) { hccl_release_datatype(datatype); }

const hccl_datatype *hold_datatype(held_resources *held, hccl_handle handle) {
    const hccl_datatype *datatype = hccl_acquire_datatype(handle);
    return datatype && datatype->predefined ? datatype
                                            : hold(held, release_datatype, (void *)datatype);
}

bool describe_datatype(PyObject *given, hccl_datatype *type, held_resources *held) {
    if (!PyObject_TypeCheck(given, known.datatype_type)) {
        const char *code = PyUnicode_Check(given) ? PyUnicode_AsUTF8AndSize(given, NULL) : NULL;
        return code && describe_code(TYPE_CODE, code, type);
    }
    hccl_handle handle = handle_of(given);
    const hccl_datatype *found =
        handle == handle_of(known.null_datatype) ? NULL : hold_datatype(held, handle);
    if (found) {
        *type = *found;
    }
    return found;
}

static int index_among(PyObject *ops, hccl_handle handle) {
    for (int i = 0; i < Py_SIZE(ops); i++) {
        if (handle_of(PyTuple_GetItem(ops, i)) == handle) {
            return i;
        }
    }
    return -1;
}

int read_op(PyObject *object) {
    if (!object) {
        return HCCL_SUM;
    }
    if (!PyObject_TypeCheck(object, known.op_type)) {
        return HCCL_NO_OP;
    }
    hccl_handle handle = handle_of(object);
    int op = index_among(known.kernel_ops, handle);
    if (op >= 0 || index_among(known.refused_ops, handle) >= 0) {
        return op >= 0 ? op : HCCL_NO_OP;
    }
    return hccl_op_commutes(handle) ? HCCL_USER_OP : HCCL_ORDERED_USER_OP;
}

/* ---- For Python ---- */

static PyObject *learn_objects(PyObject *Py_UNUSED(module), PyObject *objects) {
    if (!PyArg_ParseTuple(objects, "OOOOOOOO!O!O", &known.array_type, &known.buffer_type,
                          &known.datatype_type, &known.op_type, &known.in_place, &known.bottom,
                          &known.null_datatype, &PyTuple_Type, &known.kernel_ops, &PyTuple_Type,
                          &known.refused_ops, &known.describe_in_python)) {
        return NULL;
    }
    known.handle_bytes = hccl_loaded_mpi()->handle_bytes;
    Py_INCREF(objects); /* It owns everything above, for good. */
    Py_RETURN_NONE;
}

static PyObject *acquire_datatype(PyObject *Py_UNUSED(module), PyObject *datatype) {
    return PyLong_FromVoidPtr((void *)hccl_acquire_datatype(handle_of(datatype)));
}

static PyObject *address_of_handle(PyObject *Py_UNUSED(module), PyObject *object) {
    return PyLong_FromVoidPtr(handle_address(object));
}

static PyObject *accept_mixed_order(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    known.accepts_mixed_order = true;
    Py_RETURN_NONE;
}

int add_known_objects(PyObject *module) {
    static PyMethodDef functions[] = {
        {"learn_objects", learn_objects, METH_VARARGS, NULL},
        {"learn_ops", learn_ops, METH_VARARGS, NULL},
        {"acquire_datatype", acquire_datatype, METH_O, NULL},
        {"address_of_handle", address_of_handle, METH_O, NULL},
        {"accept_mixed_order", accept_mixed_order, METH_NOARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
