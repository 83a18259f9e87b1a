#include "interpose/embedding.h"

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

#include "interpose/decline.h"
#include "interpose/shared_python.h"

/* cli/run.py sets these, and puts this library first in LD_PRELOAD. */
enum { PYTHON, PYTHON_LIBRARY, PYTHON_HOME, PYTHON_PATH, PROCESS, SETTING_COUNT };
static const char *const VARIABLES[] = {"HCCL_MPI_RUN_PYTHON", "HCCL_MPI_RUN_LIBRARY",
                                        "HCCL_MPI_RUN_HOME", "HCCL_MPI_RUN_PATH",
                                        "HCCL_MPI_RUN_PROCESS"};
static char *settings[SETTING_COUNT];

void *our_python;
static bool has_seen_init;

/* A process can hold only one Python, so a program that links one must share it. */
static void *find_python(bool is_direct) {
    if (!*settings[PYTHON_LIBRARY]) {
        return hccl_decline("HCCL_MPI_INTERPOSE is 0", "");
    }
    if (!hccl_mpi_library()) {
        return hccl_decline("this MPI has no profiling interface", "");
    }
    if (hccl_shadowed_function()) {
        return hccl_decline("the program has its own ", hccl_shadowed_function());
    }
    if (is_direct) {
        return hccl_decline("the program calls PMPI_Init itself", "");
    }
    if (!dlsym(RTLD_DEFAULT, "Py_GetVersion")) {
        void *library = dlopen(settings[PYTHON_LIBRARY], RTLD_NOW | RTLD_GLOBAL);
        return library ?: hccl_decline("Python did not load: ", dlerror());
    }
    if (PYTHON_FUNCTION(RTLD_DEFAULT, Py_IsInitialized, int, void)()) {
        return hccl_decline("the program runs Python. Start it with python -m hccl_mpi", "");
    }
    if (!can_share_python()) {
        return hccl_decline("the program has Python linked statically", "");
    }
    /* Even another build of the same version could not load our Python's standard library. */
    void *ours = dlopen(settings[PYTHON_LIBRARY], RTLD_NOW | RTLD_NOLOAD);
    void *programs = dlsym(RTLD_NEXT, "Py_GetVersion");
    Dl_info where;
    if ((!ours || dlsym(ours, "Py_GetVersion") != programs) && dladdr(programs, &where)) {
        return hccl_decline("hccl_mpi is not installed for the program's own Python, ",
                            where.dli_fname);
    }
    return dlopen(NULL, RTLD_NOW);
}

/* The program may trap what Python code does. */
void run_python(const char *code) {
    fenv_t floating_point;
    feholdexcept(&floating_point);
    if (PYTHON_FUNCTION(our_python, PyRun_SimpleString, int, const char *)(code)) {
        _exit(EXIT_FAILURE); /* Other ranks may be waiting for this one. */
    }
    fesetenv(&floating_point);
}

/* Returns the earlier value. Either may be NULL, for none. */
static char *swap_variable(const char *name, char *value) {
    char *earlier = getenv(name) ? strdup(getenv(name)) : NULL;
    value ? setenv(name, value, true) : unsetenv(name);
    return earlier;
}

/* With the paths that `hccl-mpi run` had. A script in between may have set another Python's. */
static void initialize(void *library) {
    char *home = swap_variable("PYTHONHOME", settings[PYTHON_HOME]);
    char *path = swap_variable("PYTHONPATH", settings[PYTHON_PATH]);
    PYTHON_FUNCTION(library, Py_InitializeEx, void, int)(0);
    free(swap_variable("PYTHONHOME", home));
    free(swap_variable("PYTHONPATH", path));
    free(home);
    free(path);
}

static void start_python(bool is_direct) {
    void *library = find_python(is_direct);
    has_seen_init = true;
    if (!library) {
        return;
    }
    hide_our_python();
    char *locale = strdup(setlocale(LC_ALL, NULL));
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    wchar_t *(*decode)(const char *, size_t *) = dlsym(library, "Py_DecodeLocale");
    setlocale(LC_CTYPE, ""); /* For the path. */
    PYTHON_FUNCTION(library, Py_SetProgramName, void, wchar_t *)(decode(settings[PYTHON], NULL));
    initialize(library);
    our_python = library;
    run_python("__import__('hccl_mpi.drop_in.embedded').drop_in.embedded.start()");
    PYTHON_FUNCTION(our_python, PyEval_SaveThread, void *, void)();
    sigaction(SIGINT, &interrupt, NULL);
    setlocale(LC_ALL, locale);
    free(locale);
}

/* The interpreter stays, unless the program has asked for its end. */
static void leave_python(void) {
    if (our_python) {
        give_python_up();
    }
}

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

__attribute__((constructor)) void read_settings(void) {
    static bool has_begun;
    if (has_begun) {
        return;
    }
    has_begun = true;
    for (int i = SETTING_COUNT - 1; i >= 0; i--) {
        if (!getenv(VARIABLES[i]) || !(settings[i] = strdup(getenv(VARIABLES[i])))) {
            return;
        }
    }
    hccl_interposer.after_init = start_python;
    hccl_interposer.after_finalize = leave_python;
    if (dlsym(RTLD_NEXT, "MPI_Init")) {
        leave_children_alone();
        hccl_inspect_libraries();
    }
    dlerror();
}

/* Otherwise AddressSanitizer refuses to start behind a preloaded library. */
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static bool has_started_mpi(void) {
    int (*ask)(int *) = dlsym(RTLD_NEXT, "PMPI_Initialized"), has_started = 0;
    return ask && !ask(&has_started) && has_started;
}

/* A process that has had children may have been a wrapper. */
static bool was_the_program(void) {
    struct rusage children;
    return atoi(settings[PROCESS]) == getpid() && !getrusage(RUSAGE_CHILDREN, &children) &&
           !children.ru_maxrss;
}

__attribute__((destructor)) static void note_missed_calls(void) {
    if (settings[PYTHON] && !has_seen_init && (has_started_mpi() || was_the_program())) {
        fputs("hccl_mpi: no call ran here, because no MPI_Init was seen. The program may use MPI's "
              "sessions, or have MPI linked statically\n",
              stderr);
    }
    if (hccl_interposer.hand_over != hccl_interposer.pass_on && has_missed_fortran()) {
        fputs("hccl_mpi: MPI's Fortran bindings were loaded too late for us to see all their "
              "calls. Link them to the program\n",
              stderr);
    }
}
