#include "frontend/python/pickles.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>

#include "frontend/python/known_objects.h"
#include "frontend/python/method.h"

static PyObject *pickler, *standard_dumps, *standard_loads;
static traverseproc traverse_pickler;

PyObject *learn_pickles(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOO", &pickler, &standard_dumps, &standard_loads)) {
        return NULL;
    }
    Py_INCREF(args); /* It owns them, for good. */
    traverse_pickler = PyType_GetSlot(Py_TYPE(pickler), Py_tp_traverse);
    Py_RETURN_NONE;
}

/* ---- The program may change the pickler at any time. Only the garbage collector is told how. */

typedef struct {
    bool has_standard_dumps, has_standard_loads;
    PyObject *protocol;
    int fields_since_dumps;
} pickler_settings;

/* Its fields are the two functions, the protocol and a threshold. */
static int note_field(PyObject *field, void *context) {
    pickler_settings *it = context;
    it->fields_since_dumps += it->has_standard_dumps;
    it->has_standard_dumps |= field == standard_dumps;
    it->has_standard_loads |= field == standard_loads;
    if (it->fields_since_dumps == 2 && PyLong_CheckExact(field)) {
        it->protocol = field;
    }
    return 0;
}

static pickler_settings current_settings(void) {
    pickler_settings settings = {0};
    if (traverse_pickler) {
        traverse_pickler(pickler, note_field, &settings);
    }
    return settings;
}

/* ---- Numbers, for which setting up a pickler would take longer than the message ---- */

enum { FIRST_FRAMED_PROTOCOL = 4, LAST_KNOWN_PROTOCOL = 5, SHORTEST_FRAME = 4 };

static PyObject *dump_one_opcode(int protocol, char opcode, const void *operand, int bytes) {
    char text[24] = {'\x80', protocol, '\x95', bytes + 2};
    char *next = text + (bytes + 2 < SHORTEST_FRAME ? 2 : 3 + sizeof(uint64_t));
    *next++ = opcode;
    memcpy(next, operand, bytes);
    next[bytes] = '.';
    return PyBytes_FromStringAndSize(text, next + bytes + 1 - text);
}

static PyObject *dump_float(int protocol, double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return dump_one_opcode(protocol, 'G', &(uint64_t){htobe64(bits)}, sizeof bits);
}

static PyObject *dump_int(int protocol, int32_t number) {
    uint32_t bits = htole32(number);
    return (uint32_t)number <= UINT8_MAX    ? dump_one_opcode(protocol, 'K', &bits, 1)
           : (uint32_t)number <= UINT16_MAX ? dump_one_opcode(protocol, 'M', &bits, 2)
                                            : dump_one_opcode(protocol, 'J', &bits, 4);
}

/* ---- For others ---- */

PyObject *dump_pickle(PyObject *object) {
    pickler_settings settings = current_settings();
    if (!settings.protocol) {
        return PyObject_CallMethod(pickler, "dumps", "(O)", object);
    }
    int overflow;
    long protocol = PyLong_AsLongAndOverflow(settings.protocol, &overflow);
    bool is_known = FIRST_FRAMED_PROTOCOL <= protocol && protocol <= LAST_KNOWN_PROTOCOL;
    if (is_known && PyFloat_CheckExact(object)) {
        return dump_float(protocol, PyFloat_AsDouble(object));
    }
    if (is_known && PyLong_CheckExact(object)) {
        long number = PyLong_AsLongAndOverflow(object, &overflow);
        if (!overflow && number == (int32_t)number) {
            return dump_int(protocol, number);
        }
    }
    PyObject *arguments[] = {object, Py_NewRef(settings.protocol)};
    PyObject *bytes = PyObject_Vectorcall(standard_dumps, arguments, 2, NULL);
    Py_DECREF(arguments[1]);
    return bytes;
}

bool loads_as_usual(void) { return current_settings().has_standard_loads; }

bool pickles_as_usual(void) {
    pickler_settings settings = current_settings();
    return settings.has_standard_dumps && settings.has_standard_loads;
}

PyObject *load_pickle(PyObject *bytes) {
    if (loads_as_usual()) {
        return PyObject_Vectorcall(standard_loads, &bytes, 1, NULL);
    }
    PyObject *buffer = PyObject_Vectorcall((PyObject *)known.buffer_type, &bytes, 1, NULL);
    return buffer ? PyObject_CallMethod(pickler, "loads", "(N)", buffer) : NULL;
}
