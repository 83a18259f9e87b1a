#include "embedding.h"

#include <dlfcn.h>
#include <fenv.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <wchar.h>

#include "linking.h"

/* cli/run.py sets these, and puts this library first in LD_PRELOAD. */
enum { PYTHON, PYTHON_LIBRARY, PYTHON_VERSION, PROCESS, SETTING_COUNT };
static const char *const VARIABLES[] = {"HCCL_MPI_RUN_PYTHON", "HCCL_MPI_RUN_LIBRARY",
                                        "HCCL_MPI_RUN_VERSION", "HCCL_MPI_RUN_PROCESS"};
static char *settings[SETTING_COUNT];

static void *python; /* The library, once we have started the interpreter. */
static bool has_seen_init;

#define PYTHON_FUNCTION(library, name, result, ...) ((result(*)(__VA_ARGS__))dlsym(library, #name))

static void *decline(const char *why, const char *detail) {
    fprintf(stderr, "hccl_mpi: all calls stay with MPI, because %s%s\n", why, detail);
    return NULL;
}

/* A process can hold only one Python, so a program that links one must share it. */
static void *find_python(void) {
    if (!hccl_mpi_library()) {
        return decline("this MPI has no profiling interface", "");
    }
    if (hccl_shadowed_function()) {
        return decline("the program has its own ", hccl_shadowed_function());
    }
    if (!dlsym(RTLD_DEFAULT, "Py_GetVersion")) {
        void *library = dlopen(settings[PYTHON_LIBRARY], RTLD_NOW | RTLD_GLOBAL);
        return library ?: decline("Python did not load: ", dlerror());
    }
    if (PYTHON_FUNCTION(RTLD_DEFAULT, Py_IsInitialized, int, void)()) {
        return decline("the program runs Python. Start it with python -m hccl_mpi", "");
    }
    const char *version = PYTHON_FUNCTION(RTLD_DEFAULT, Py_GetVersion, const char *, void)();
    return strncmp(version, settings[PYTHON_VERSION], strlen(settings[PYTHON_VERSION]))
               ? decline("hccl_mpi is not installed for the program's own Python, ", version)
               : dlopen(NULL, RTLD_NOW);
}

/* Needs the GIL. The program may trap what NumPy does as it loads. */
static void run_python(const char *code) {
    fenv_t floating_point;
    feholdexcept(&floating_point);
    if (PYTHON_FUNCTION(python, PyRun_SimpleString, int, const char *)(code)) {
        _exit(EXIT_FAILURE); /* Other ranks may be waiting for this one. */
    }
    fesetenv(&floating_point);
}

static void start_python(void) {
    void *library = find_python();
    has_seen_init = true;
    if (!library) {
        return;
    }
    char *locale = strdup(setlocale(LC_ALL, NULL));
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    wchar_t *(*decode)(const char *, size_t *) = dlsym(library, "Py_DecodeLocale");
    setlocale(LC_CTYPE, ""); /* For the path. */
    PYTHON_FUNCTION(library, Py_SetProgramName, void, wchar_t *)(decode(settings[PYTHON], NULL));
    PYTHON_FUNCTION(library, Py_InitializeEx, void, int)(0);
    python = library;
    run_python("__import__('hccl_mpi.drop_in.embedded').drop_in.embedded.start()");
    PYTHON_FUNCTION(python, PyEval_SaveThread, void *, void)();
    sigaction(SIGINT, &interrupt, NULL);
    setlocale(LC_ALL, locale);
    free(locale);
}

/* We never end the interpreter: the program may still be using it. */
static void print_summary(void) {
    if (python) {
        int state = PYTHON_FUNCTION(python, PyGILState_Ensure, int, void)();
        run_python("__import__('hccl_mpi').drop_in.embedded.finish()");
        PYTHON_FUNCTION(python, PyGILState_Release, void, int)(state);
    }
}

/* ---- A program that starts or ends Python itself expects to hold the GIL then ---- */

EXPORTED void Py_InitializeEx(int installs_signal_handlers) {
    if (python) {
        PYTHON_FUNCTION(python, PyGILState_Ensure, int, void)();
    } else {
        PYTHON_FUNCTION(RTLD_NEXT, Py_InitializeEx, void, int)(installs_signal_handlers);
    }
}

EXPORTED void Py_Initialize(void) { Py_InitializeEx(true); }

/* It prints the summary, and all later calls stay with MPI. */
EXPORTED int Py_FinalizeEx(void) {
    if (python) {
        PYTHON_FUNCTION(python, PyGILState_Ensure, int, void)();
        hccl_interposer.handle = hccl_interposer.pass_on;
        python = NULL;
    }
    return PYTHON_FUNCTION(RTLD_NEXT, Py_FinalizeEx, int, void)();
}

EXPORTED void Py_Finalize(void) { Py_FinalizeEx(); }

/* ---- The process ---- */

void leave_children_alone(void) {
    if (!settings[PYTHON] || !getenv(VARIABLES[PYTHON])) {
        return;
    }
    for (int i = 0; i < SETTING_COUNT; i++) {
        unsetenv(VARIABLES[i]);
    }
    Dl_info own;
    char *preloads = getenv("LD_PRELOAD") ? strdup(getenv("LD_PRELOAD")) : NULL;
    char *start = preloads && dladdr(settings, &own) ? strstr(preloads, own.dli_fname) : NULL;
    if (start) {
        const char *rest = start + strlen(own.dli_fname);
        rest += *rest != 0;
        memmove(start, rest, strlen(rest) + 1);
        *preloads ? setenv("LD_PRELOAD", preloads, true) : unsetenv("LD_PRELOAD");
    }
    free(preloads);
}

__attribute__((constructor)) static void begin(void) {
    for (int i = SETTING_COUNT - 1; i >= 0; i--) {
        if (!getenv(VARIABLES[i]) || !(settings[i] = strdup(getenv(VARIABLES[i])))) {
            return;
        }
    }
    hccl_interposer.after_init = start_python;
    hccl_interposer.after_finalize = print_summary;
    if (dlsym(RTLD_NEXT, "MPI_Init")) {
        leave_children_alone();
        hccl_inspect_libraries();
    }
    dlerror();
}

/* A process that has had children may have been a wrapper. */
__attribute__((destructor)) static void end(void) {
    struct rusage children;
    if (settings[PYTHON] && !has_seen_init && atoi(settings[PROCESS]) == getpid() &&
        !getrusage(RUSAGE_CHILDREN, &children) && !children.ru_maxrss) {
        fputs("hccl_mpi: no call ran here, because no MPI_Init was seen. The program may use MPI's "
              "sessions, have MPI linked statically, or call PMPI_* itself\n",
              stderr);
    }
}
