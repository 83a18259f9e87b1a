#include <dlfcn.h>
#include <stddef.h>

#include "mpi/pmpi.h"

hccl_mpi_facts mpi;
struct mpi_functions mpi_functions;

static void *library;

static void *find(const char *name) { return dlsym(library, name) ?: dlsym(RTLD_DEFAULT, name); }

bool mpi_progress_is_thread_safe(void) {
    const bool *has_begun = find("mca_common_ompio_progress_is_registered");
    return !has_begun || !*has_begun;
}

/* All are found at once: later, a thread in dlopen could be waiting for the call that needs one. */
const char *hccl_load_mpi(const char *extension, const hccl_mpi_facts *facts) {
    library = dlopen(extension, RTLD_LAZY | RTLD_NOLOAD);
    const char *missing = NULL;
    mpi = *facts;
#define LOAD(name) mpi_functions.name = find("PMPI_" #name);
#define CHECK(name) missing = mpi_functions.name ? missing : "MPI_" #name;
    REQUIRED_MPI_FUNCTIONS(LOAD)
    OPTIONAL_MPI_FUNCTIONS(LOAD)
    REQUIRED_MPI_FUNCTIONS(CHECK)
    return missing;
}
