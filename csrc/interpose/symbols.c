/* The definitions of MPI's functions. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpose/embedding.h"
#include "interpose/linking.h"

#define EACH_0(X)
#define EACH_1(X) X(0)
#define EACH_2(X) EACH_1(X), X(1)
#define EACH_3(X) EACH_2(X), X(2)
#define EACH_4(X) EACH_3(X), X(3)
#define EACH_5(X) EACH_4(X), X(4)
#define EACH_6(X) EACH_5(X), X(5)
#define EACH_7(X) EACH_6(X), X(6)
#define EACH_8(X) EACH_7(X), X(7)
#define EACH_9(X) EACH_8(X), X(8)
#define EACH_10(X) EACH_9(X), X(9)
#define EACH_11(X) EACH_10(X), X(10)
#define EACH_12(X) EACH_11(X), X(11)
#define EACH_13(X) EACH_12(X), X(12)
#define PARAMETER(i) word argument_##i
#define ARGUMENT(i) argument_##i
#define FROM_ARRAY(i) arguments[i]
#define TYPE(i) word
#define WITH_CALLER(arity) (word[]){EACH_##arity(ARGUMENT), (word)__builtin_return_address(0)}

static void *missing(const char *name) {
    fprintf(stderr, "hccl_mpi: the program called %s, which its MPI lacks\n", name);
    abort();
}

static void *next_function(mpi_function_id function) {
    if (!next_functions[function]) {
        hccl_inspect_libraries();
    }
    return next_functions[function] ?: missing(NAMES[function]);
}

static inline int call(void *next, mpi_function_id function, const word *arguments) {
#define WITH_ARITY(n) \
    case n:           \
        return ((int (*)(EACH_##n(TYPE)))next)(EACH_##n(FROM_ARRAY));
    switch (ARITIES[function]) {
        WITH_ARITY(1) WITH_ARITY(2) WITH_ARITY(3) WITH_ARITY(4) WITH_ARITY(5) WITH_ARITY(6)
        WITH_ARITY(7) WITH_ARITY(8) WITH_ARITY(9) WITH_ARITY(10) WITH_ARITY(11) WITH_ARITY(12)
        WITH_ARITY(13)
    default:
        return ((int (*)(void))next)();
    }
}

static int pass_on(mpi_function_id function, const word *arguments) {
    return call(next_function(function), function, arguments);
}

/* ---- Diverting what would go to MPI ---- */

static call_handler *diversions[FUNCTION_COUNT];

#define FUNCTION(name, arity)                                                        \
    static int divert_##name(EACH_##arity(PARAMETER)) {                              \
        return diversions[CALL_##name](CALL_##name, (word[]){EACH_##arity(ARGUMENT)}); \
    }
HANDLED_FUNCTIONS
#undef FUNCTION

static void divert(mpi_function_id function, call_handler *handler) {
#define FUNCTION(name, arity) divert_##name,
    static void *const ENTRANCES[] = {HANDLED_FUNCTIONS};
#undef FUNCTION
    if (next_functions[function] && !diverted_functions[function]) {
        diversions[function] = handler;
        diverted_functions[function] = next_functions[function];
        next_functions[function] = ENTRANCES[function];
    }
}

static int pass_beyond(mpi_function_id function, const word *arguments) {
    return call(diverted_functions[function], function, arguments);
}

/* ---- MPI's functions ---- */

EXPORTED interposer hccl_interposer = {
    .handlers = {[0 ... FUNCTION_COUNT - 1] = pass_on},
    .hand_over = pass_on, .pass_on = pass_on, .next = next_functions,
    .divert = divert, .pass_beyond = pass_beyond};

static bool goes_straight_on(mpi_function_id function) {
    return (!hccl_interposer.observes || concerns_only_devices(function)) &&
           next_functions[function] &&
           (is_only_observed(function) ||
            (concerns_requests(function) && !hccl_interposer.request_count));
}

#define FUNCTION(name, arity)                                                             \
    EXPORTED int MPI_##name(EACH_##arity(PARAMETER)) {                                    \
        if (goes_straight_on(CALL_##name)) {                                              \
            int (*next)(EACH_##arity(TYPE)) = next_functions[CALL_##name];                \
            return next(EACH_##arity(ARGUMENT));                                          \
        }                                                                                 \
        return hccl_interposer.handlers[CALL_##name](CALL_##name, WITH_CALLER(arity));    \
    }
HANDLED_FUNCTIONS
#undef FUNCTION

/* Open MPI's Fortran bindings hang their arrays of datatypes on the request that they get back. */
#define WITH_ARRAYS_ON_REQUEST(X)                                          \
    X(Ialltoallw, 10) X(Alltoallw_init, 11) X(Ineighbor_alltoallw, 10)     \
    X(Neighbor_alltoallw_init, 11)

#define DEFINE(name, arity)                                                                 \
    static int hand_over_##name(EACH_##arity(PARAMETER)) {                                  \
        return hccl_interposer.hand_over(CALL_##name, WITH_CALLER(arity));                  \
    }
WITH_ARRAYS_ON_REQUEST(DEFINE)

#define LIST(name, arity) [CALL_##name] = hand_over_##name,
void *const FOR_OPEN_MPIS_FORTRAN[FUNCTION_COUNT] = {WITH_ARRAYS_ON_REQUEST(LIST)};

/* Those that MPI starts make no calls for the program, but these may. */
EXPORTED int hccl_threads_before_init[256];

static void list_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int *next = hccl_threads_before_init, *end = next + sizeof hccl_threads_before_init / sizeof *end;
    for (struct dirent *task; tasks && next < end && (task = readdir(tasks));) {
        next += (*next = atoi(task->d_name)) != 0;
    }
    if (tasks) {
        closedir(tasks);
    }
}

/* These may call each other. Other ranks wait to hear from this one, so we see all four. */
static int initialize(const char *name, word count, word words, word level, word provided) {
    static bool has_begun;
    bool is_outermost = !has_begun;
    has_begun = true;
    if (is_outermost) {
        read_settings(); /* A library's constructor may call this before ours has run. */
        leave_children_alone();
        hccl_inspect_libraries();
        list_threads();
    }
    int (*next)(EACH_4(TYPE)) = mpi_symbol(name) ?: missing(name);
    int error = next(count, words, level, provided);
    if (is_outermost && !error && hccl_interposer.after_init) {
        hccl_interposer.after_init(*name == 'P');
    }
    return error;
}

EXPORTED int MPI_Init(EACH_2(PARAMETER)) { return initialize(__func__, EACH_2(ARGUMENT), 0, 0); }
EXPORTED int PMPI_Init(EACH_2(PARAMETER)) { return initialize(__func__, EACH_2(ARGUMENT), 0, 0); }
EXPORTED int MPI_Init_thread(EACH_4(PARAMETER)) { return initialize(__func__, EACH_4(ARGUMENT)); }
EXPORTED int PMPI_Init_thread(EACH_4(PARAMETER)) { return initialize(__func__, EACH_4(ARGUMENT)); }

EXPORTED int MPI_Finalize(void) {
    int error = pass_on(CALL_Finalize, NULL);
    if (hccl_interposer.after_finalize) {
        hccl_interposer.after_finalize();
    }
    return error;
}
