#include "interpose/shared_python.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "interpose/embedding.h"
#include "interpose/import_table.h"
#include "interpose/linking.h"

#define HELPERS "__import__('hccl_mpi.drop_in.shared_python').drop_in.shared_python"

static enum { NOT_ASKED_FOR, RUNNING, ENDED } programs_python;
static bool is_given_up;

/* A plugin's Python is not among the program's libraries, so its caller leads to it. */
static void *pythons_own(const char *name, void *caller) {
    Dl_info where;
    void *found = dlsym(RTLD_NEXT, name);
    return found || !dladdr(caller, &where)
               ? found
               : dlsym(dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
}

#define PYTHONS_OWN(name) ((typeof(&name))pythons_own(#name, __builtin_return_address(0)))

static int take_gil(void) { return PYTHON_FUNCTION(our_python, PyGILState_Ensure, int, void)(); }

/* ---- Starting. The caller expects to hold the GIL then. ---- */

static void start_for_program(void) {
    if (programs_python != RUNNING) {
        take_gil();
        run_python(HELPERS ".begin()");
    }
    programs_python = RUNNING;
}

EXPORTED void Py_InitializeEx(int installs_signal_handlers) {
    our_python ? start_for_program() : PYTHONS_OWN(Py_InitializeEx)(installs_signal_handlers);
}

EXPORTED void Py_Initialize(void) {
    our_python ? start_for_program() : PYTHONS_OWN(Py_InitializeEx)(true);
}

/* As PyStatus. All zeros mean success. */
typedef struct {
    int type;
    const char *function, *message;
    int exit_code;
} python_status;

EXPORTED python_status Py_InitializeFromConfig(const void *config) {
    if (!our_python) {
        return PYTHONS_OWN(Py_InitializeFromConfig)(config);
    }
    start_for_program();
    return (python_status){0};
}

EXPORTED int PyImport_AppendInittab(const char *name, void *initialize) {
    if (!our_python) {
        return PYTHONS_OWN(PyImport_AppendInittab)(name, initialize);
    }
    char code[160];
    snprintf(code, sizeof code, HELPERS ".add_module(%zu, %zu)", (size_t)name, (size_t)initialize);
    int state = take_gil();
    run_python(code);
    PYTHON_FUNCTION(our_python, PyGILState_Release, void, int)(state);
    return 0;
}

/* ---- Ending ---- */

static int end_our_python(void) {
    take_gil();
    set_all_handlers(&hccl_interposer, hccl_interposer.pass_on);
    our_python = NULL;
    return PYTHON_FUNCTION(RTLD_NEXT, Py_FinalizeEx, int, void)();
}

static int end_for_program(void) {
    if (programs_python != RUNNING) {
        return 0;
    }
    programs_python = ENDED;
    if (is_given_up) {
        return end_our_python();
    }
    take_gil();
    run_python(HELPERS ".flush()");
    PYTHON_FUNCTION(our_python, PyEval_SaveThread, void *, void)();
    return 0;
}

EXPORTED int Py_FinalizeEx(void) {
    return our_python ? end_for_program() : PYTHONS_OWN(Py_FinalizeEx)();
}

EXPORTED void Py_Finalize(void) { our_python ? end_for_program() : PYTHONS_OWN(Py_FinalizeEx)(); }

void give_python_up(void) {
    is_given_up = true;
    if (programs_python == ENDED) {
        end_our_python();
    }
}

/* ---- Asking ---- */

static int is_initialized_for_program(void) {
    return our_python ? programs_python == RUNNING
                      : PYTHON_FUNCTION(RTLD_DEFAULT, Py_IsInitialized, int, void)();
}

static void *choose_for_program(const char *name, void *now, bool is_weak, void *unused) {
    (void)is_weak, (void)unused;
    return strcmp(name, "Py_IsInitialized") ? now : is_initialized_for_program;
}

static int hide_from(struct dl_phdr_info *library, size_t size, void *python) {
    (void)size;
    if (strcmp(library->dlpi_name, python)) {
        redirect_imports(library, choose_for_program, NULL);
    }
    return 0;
}

void hide_our_python(void) {
    Dl_info python;
    if (dladdr(dlsym(RTLD_NEXT, "Py_GetVersion"), &python)) {
        dl_iterate_phdr(hide_from, (void *)python.dli_fname);
    }
}

bool can_share_python(void) { return dlsym(RTLD_NEXT, "Py_GetVersion"); }
