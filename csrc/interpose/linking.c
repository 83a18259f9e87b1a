#include "interpose/linking.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "interpose/import_table.h"

#define FUNCTION(name, arity) "MPI_" #name,
const char *const NAMES[FUNCTION_COUNT] = {ALL_FUNCTIONS};
#undef FUNCTION

void *_Atomic next_functions[FUNCTION_COUNT], *_Atomic diverted_functions[FUNCTION_COUNT];

/* A tool's or MPI's. */
static void *foreign_function(int function) {
    return diverted_functions[function] ?: next_functions[function];
}

static struct {
    pthread_mutex_t mutex;
    void *own_library, *mpi_library;
    void *direct_init; /* The PMPI_Init of the program's MPI. */
    unsigned long long loads;
    int fortran_bindings;
} seen = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void *own_function(int function) {
    Dl_info own;
    if (!seen.own_library && dladdr(&seen, &own)) {
        seen.own_library = dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    }
    return dlsym(seen.own_library, NAMES[function]);
}

/* A hash table of the functions, since mpi4py alone imports 700 names. 0 marks a free slot. */
enum { SLOT_COUNT = 4 * FUNCTION_COUNT };
static short functions_by_name[SLOT_COUNT];

static short *slot_for(const char *name) {
    unsigned hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = 31 * hash + (unsigned char)*letter;
    }
    for (;; hash++) {
        short *slot = &functions_by_name[hash % SLOT_COUNT];
        if (!*slot || strcmp(NAMES[*slot - 1], name) == 0) {
            return slot;
        }
    }
}

static void fill_slots(void) {
    for (int function = 0; function < FUNCTION_COUNT; function++) {
        *slot_for(NAMES[function]) = (short)(function + 1);
    }
}

/* -1 for one that is not defined here. */
static int function_named(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_slots);
    return *slot_for(name) - 1;
}

/* ---- Where a library's calls should go ---- */

/* mpi4py tells by a weak symbol whether MPI has a newer function. */
static void *hide_what_mpi_lacks(const char *name, void *now, bool is_weak, void *unused) {
    (void)unused;
    int function = is_weak ? function_named(name) : -1;
    return function >= 0 && !next_functions[function] ? NULL : now;
}

EXPORTED bool hccl_has_open_mpis_fortran;

/* Fortran's bindings call PMPI_* for what the program called as MPI_*. */
static void *take_direct_calls(const char *name, void *now, bool is_weak, void *path) {
    (void)is_weak;
    int function = strncmp(name, "PMPI_", 5) == 0 ? function_named(name + 1) : -1;
    if (function < 0) {
        return now;
    }
    bool is_open_mpis = strstr(basename(path), "libmpi_");
    hccl_has_open_mpis_fortran |= is_open_mpis;
    return (is_open_mpis ? FOR_OPEN_MPIS_FORTRAN[function] : NULL) ?: own_function(function);
}

/* A library with an MPI of its own, such as the stubs of a serial build, keeps it. */
static void *give_calls_back(const char *name, void *now, bool is_weak, void *library) {
    (void)is_weak;
    return function_named(name + (*name == 'P')) >= 0 ? dlsym(library, name) : now;
}

static bool is_fortran_binding(const char *path) {
    static const char *const STARTS[] = {"libmpi_mpifh", "libmpi_usempi", "libmpifort",
                                         "libmpichfort"};
    bool found = false;
    for (size_t i = 0; i < sizeof STARTS / sizeof *STARTS; i++) {
        found |= strncmp(basename(path), STARTS[i], strlen(STARTS[i])) == 0;
    }
    return found;
}

/* ---- Looking at libraries ---- */

static void find_bounds(const struct dl_phdr_info *info, word bounds[2]) {
    bounds[0] = bounds[1] = info->dlpi_addr;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        word end = bounds[0] + info->dlpi_phdr[i].p_vaddr + info->dlpi_phdr[i].p_memsz;
        bounds[1] = end > bounds[1] ? end : bounds[1];
    }
}

/* RTLD_NEXT, if this library was preloaded, finds the other preloaded tools first. */
static void take_functions_from(void *library) {
    seen.mpi_library = library;
    seen.direct_init = dlsym(library, "PMPI_Init");
    for (int function = 0; function < FUNCTION_COUNT; function++) {
        next_functions[function] = dlsym(library, NAMES[function]);
    }
}

static void inspect(const struct dl_phdr_info *info) {
    bool is_binding = is_fortran_binding(info->dlpi_name);
    seen.fortran_bindings += is_binding;
    if (is_binding && hccl_interposer.binding_count < MOST_BINDINGS) {
        find_bounds(info, hccl_interposer.bindings[hccl_interposer.binding_count]);
        hccl_interposer.binding_count++;
    }
    if (!*info->dlpi_name && seen.mpi_library == RTLD_NEXT) { /* The program itself. */
        redirect_imports(info, hide_what_mpi_lacks, NULL);
    }
    void *library = *info->dlpi_name ? dlopen(info->dlpi_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *init = library ? dlsym(library, "MPI_Init") : NULL;
    if (init && init != own_function(CALL_Init)) {
        void *direct_init = dlsym(library, "PMPI_Init");
        if (direct_init && !seen.mpi_library) {
            take_functions_from(dlopen(info->dlpi_name, RTLD_LAZY | RTLD_NOLOAD));
        }
        if (direct_init && direct_init == seen.direct_init) {
            redirect_imports(info, is_binding ? take_direct_calls : hide_what_mpi_lacks,
                             (void *)info->dlpi_name);
        } else if (seen.mpi_library != RTLD_NEXT) {
            redirect_imports(info, give_calls_back, library);
        }
    }
    if (library) {
        dlclose(library);
    }
}

typedef struct {
    struct dl_phdr_info *each;
    size_t count;
} library_list;

/* dlopen may not be called from in here. */
static int list_library(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    library_list *list = context;
    bool any_is_new = info->dlpi_adds != seen.loads;
    struct dl_phdr_info *grown =
        any_is_new ? realloc(list->each, (list->count + 1) * sizeof *info) : NULL;
    if (grown) {
        (list->each = grown)[list->count++] = *info;
    }
    return !grown;
}

void hccl_inspect_libraries(void) {
    pthread_mutex_lock(&seen.mutex);
    if (!seen.mpi_library && dlsym(RTLD_NEXT, "MPI_Init")) {
        take_functions_from(RTLD_NEXT);
    }
    library_list list = {0};
    dl_iterate_phdr(list_library, &list);
    if (list.count) { /* The new ones come last. */
        size_t added = list.each->dlpi_adds - seen.loads;
        seen.loads += added;
        for (size_t i = added < list.count ? list.count - added : 0; i < list.count; i++) {
            inspect(&list.each[i]);
        }
    }
    free(list.each);
    dlerror(); /* The program would take our failed look-ups for its own. */
    pthread_mutex_unlock(&seen.mutex);
}

typedef struct {
    void *library;
    const struct link_map *map;
    struct dl_phdr_info info;
} wanted_library;

static int find_library(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    wanted_library *wanted = context;
    wanted->info = *info;
    return info->dlpi_addr == wanted->map->l_addr;
}

static void *take_call(const char *name, void *now, bool is_weak, void *library) {
    (void)is_weak;
    int function = function_named(name);
    if (function < 0 || function >= CALL_Init) {
        return now;
    }
    if (!next_functions[function]) {
        void *tool = dlsym(RTLD_DEFAULT, name);
        next_functions[function] =
            tool && tool != own_function(function) ? tool : dlsym(library, name);
    }
    return next_functions[function] ? own_function(function) : now;
}

static const void *library_of(void *function) {
    Dl_info where;
    return function && dladdr(function, &where) ? where.dli_fbase : NULL;
}

/* Of those functions that we would otherwise run as a nonblocking call and tests. */
static bool any_goes_to_tool(void *library) {
    const void *mpi = library_of(dlsym(library, "PMPI_Send"));
    static const int USUAL[] = {CALL_Send,  CALL_Ssend, CALL_Recv, CALL_Sendrecv, CALL_Isend,
                                CALL_Irecv, CALL_Probe, CALL_Wait, CALL_Waitall,  CALL_Test};
    bool found = false;
    for (size_t i = 0; i < sizeof USUAL / sizeof *USUAL; i++) {
        found |= library_of(foreign_function(USUAL[i])) != mpi;
    }
    return found;
}

void hccl_take_calls_of(const char *path, word bounds[2]) {
    wanted_library wanted = {.library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD)};
    dlinfo(wanted.library, RTLD_DI_LINKMAP, &wanted.map);
    dl_iterate_phdr(find_library, &wanted);
    redirect_imports(&wanted.info, take_call, wanted.library);
    find_bounds(&wanted.info, bounds);
    hccl_interposer.has_tool = any_goes_to_tool(wanted.library);
    dlerror();
}

static void *count_call(const char *name, void *now, bool is_weak, void *count) {
    (void)is_weak;
    *(int *)count += function_named(name + (*name == 'P')) >= 0;
    return now;
}

static int count_caller(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    const char *file = basename(info->dlpi_name);
    int calls = 0;
    if (strncmp(file, "libmpi", 6) && strncmp(file, "mca_", 4)) {
        redirect_imports(info, count_call, &calls);
    }
    *(int *)count += calls || is_fortran_binding(info->dlpi_name);
    return 0;
}

int hccl_count_mpi_callers(void) {
    int count = 0;
    dl_iterate_phdr(count_caller, &count);
    return count;
}

static int count_binding(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(int *)count += is_fortran_binding(info->dlpi_name);
    return 0;
}

bool has_missed_fortran(void) {
    int count = 0;
    dl_iterate_phdr(count_binding, &count);
    return count > seen.fortran_bindings;
}

void *hccl_in_place_of(const char *name, void *found) {
    int function = function_named(name);
    return function >= 0 && found == foreign_function(function) ? own_function(function) : found;
}

void *mpi_symbol(const char *name) {
    return seen.mpi_library ? dlsym(seen.mpi_library, name) : NULL;
}

const char *hccl_mpi_library(void) {
    Dl_info mpi;
    return seen.direct_init && dladdr(seen.direct_init, &mpi) ? mpi.dli_fname : NULL;
}

/* A program without position-independent code has a stub for a function whose address it takes. */
static bool is_stub(void *function) {
    Dl_info where;
    const ElfW(Sym) *symbol = NULL;
    return dladdr1(function, &where, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
           symbol->st_shndx == SHN_UNDEF;
}

const char *hccl_shadowed_function(void) {
    for (int function = 0; function < FUNCTION_COUNT; function++) {
        void *first = dlsym(RTLD_DEFAULT, NAMES[function]);
        if (!is_only_observed(function) && first != own_function(function) && !is_stub(first)) {
            return NAMES[function];
        }
    }
    return NULL;
}
