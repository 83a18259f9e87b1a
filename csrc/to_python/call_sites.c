/* hccl_mpi/observe/sites.py has the same rule for whole stacks, and gives the lists of folders. */
#include "to_python/call_sites.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common.h"
#include "observe/json.h"
#include "observe/profile.h"
#include "to_python/gil.h"

/* Python 3.11 has these, though its limited API does not. */
PyAPI_FUNC(PyFrameObject *) PyFrame_GetBack(PyFrameObject *);
PyAPI_FUNC(int) PyFrame_GetLasti(PyFrameObject *);

enum { CODE_SLOTS = 1024, SITE_SLOTS = 4096, MOST_SITES = 3000, DEEPEST_SEARCH = 48 };

typedef enum { SKIPPED, INSTALLED, PROGRAMS_OWN } origin;

/* The innermost frame that is not skipped, and the program's own that led to it. */
typedef struct {
    PyObject *codes[2];
    int offsets[2];
    const char *text;
} python_site;

/* The GIL guards all of this. Each code object in it has a reference. */
static struct {
    PyObject *folders[2]; /* By origin: parts of file names. */
    PyObject *codes[CODE_SLOTS];
    origin origins[CODE_SLOTS];
    python_site sites[SITE_SLOTS];
    int site_count;
    PyObject *texts; /* Each maps to itself and stays for good. Many code objects may share one. */
} known;

static bool has_any(PyObject *file, PyObject *parts) {
    bool found = false;
    for (Py_ssize_t i = 0; file && i < PyTuple_Size(parts); i++) {
        found |= PyUnicode_Contains(file, PyTuple_GetItem(parts, i)) > 0;
    }
    return found;
}

static origin origin_of(PyObject *code) {
    int slot = mix(0, (uintptr_t)code) % CODE_SLOTS;
    if (known.codes[slot] != code) {
        PyObject *file = PyObject_GetAttrString(code, "co_filename"), *old = known.codes[slot];
        known.origins[slot] = has_any(file, known.folders[SKIPPED])     ? SKIPPED
                              : has_any(file, known.folders[INSTALLED]) ? INSTALLED
                                                                        : PROGRAMS_OWN;
        known.codes[slot] = Py_NewRef(code);
        Py_XDECREF(file);
        Py_XDECREF(old);
    }
    return known.origins[slot];
}

static void put_attribute(FILE *out, PyObject *code, const char *name) {
    PyObject *text = PyObject_GetAttrString(code, name);
    PyObject *bytes = text ? PyUnicode_EncodeFSDefault(text) : NULL;
    put_string(out, bytes ? PyBytes_AsString(bytes) : "");
    PyErr_Clear();
    Py_XDECREF(bytes);
    Py_XDECREF(text);
}

static const char *keep_text(const char *text) {
    PyObject *wanted = PyBytes_FromString(text);
    PyObject *kept = wanted ? PyDict_GetItem(known.texts, wanted) : NULL;
    if (wanted && !kept && PyDict_Size(known.texts) < MOST_SITES &&
        !PyDict_SetItem(known.texts, wanted, wanted)) {
        kept = wanted;
    }
    PyErr_Clear();
    Py_XDECREF(wanted);
    return kept ? PyBytes_AsString(kept) : NULL;
}

static const char *describe(const python_site *site, PyFrameObject *const *frames) {
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    for (int i = 0; out && i < 2 && frames[i]; i++) {
        fputs(i ? ",[" : "[[", out);
        put_attribute(out, site->codes[i], "co_filename");
        fprintf(out, ",%d,", PyFrame_GetLineNumber(frames[i]));
        put_attribute(out, site->codes[i], "co_name");
        fputc(']', out);
    }
    if (out) {
        fputc(']', out);
        fclose(out);
    }
    const char *kept = text ? keep_text(text) : NULL;
    free(text);
    return kept;
}

/* A program that compiles code as it runs would else fill the table with code that is gone. */
static void forget_sites(void) {
    known.site_count = 0;
    for (python_site *it = known.sites; it < known.sites + SITE_SLOTS; it++) {
        python_site old = *it;
        *it = (python_site){0};
        Py_XDECREF(old.codes[0]);
        Py_XDECREF(old.codes[1]);
    }
}

static const char *text_of(python_site wanted, PyFrameObject *const *frames) {
    uint64_t slot = mix(mix((uintptr_t)wanted.codes[0], wanted.offsets[0]),
                        (uintptr_t)wanted.codes[1] + wanted.offsets[1]);
    python_site *it;
    while ((it = &known.sites[slot++ % SITE_SLOTS])->codes[0]) {
        if (!memcmp(it, &wanted, offsetof(python_site, text))) {
            return it->text;
        }
    }
    if (known.site_count >= MOST_SITES) {
        forget_sites();
        return text_of(wanted, frames);
    }
    known.site_count++;
    *it = wanted;
    Py_INCREF(it->codes[0]);
    Py_XINCREF(it->codes[1]);
    return it->text = describe(it, frames);
}

/* The frames and their code live for as long as this thread is in its call. */
static const char *search_stack(void) {
    python_site wanted = {0};
    PyFrameObject *frames[2] = {0}, *frame = PyEval_GetFrame();
    for (int depth = 0; frame && depth < DEEPEST_SEARCH; depth++) {
        PyObject *code = (PyObject *)PyFrame_GetCode(frame);
        Py_DECREF(code);
        origin found = origin_of(code);
        int index = frames[0] != NULL;
        if (found == PROGRAMS_OWN || (found == INSTALLED && !index)) {
            frames[index] = frame;
            wanted.codes[index] = code;
            wanted.offsets[index] = PyFrame_GetLasti(frame);
        }
        frame = found == PROGRAMS_OWN ? NULL : PyFrame_GetBack(frame);
        Py_XDECREF((PyObject *)frame);
    }
    return frames[0] ? text_of(wanted, frames) : NULL;
}

static const char *find_site(bool may_take_gil) {
    bool takes_gil = !has_gil();
    if (takes_gil && !(may_take_gil && Py_IsInitialized())) {
        return NULL;
    }
    PyGILState_STATE gil = takes_gil ? PyGILState_Ensure() : PyGILState_LOCKED;
    const char *text = PyErr_Occurred() ? NULL : search_stack();
    if (takes_gil) {
        PyGILState_Release(gil);
    }
    return text;
}

/* (the parts of skipped files' names, those of installed ones) */
static PyObject *learn_folders(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &known.folders[SKIPPED], &PyTuple_Type,
                          &known.folders[INSTALLED])) {
        return NULL;
    }
    if (!known.texts && !(known.texts = PyDict_New())) {
        return NULL;
    }
    Py_INCREF(args); /* It owns them, for good. */
    find_python_site = find_site;
    Py_RETURN_NONE;
}

int add_call_sites(PyObject *module) {
    static PyMethodDef functions[] = {{"learn_folders", learn_folders, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
