#include <dlfcn.h>
#include <stddef.h>

#include "mpi/pmpi.h"

hccl_mpi_facts mpi;
struct mpi_functions mpi_functions;

/* All are found at once: later, a thread in dlopen could be waiting for the call that needs one. */
const char *hccl_load_mpi(const char *extension, const hccl_mpi_facts *facts) {
    void *library = dlopen(extension, RTLD_LAZY | RTLD_NOLOAD);
    const char *missing = NULL;
    mpi = *facts;
#define LOAD(name) \
    mpi_functions.name = dlsym(library, "PMPI_" #name) ?: dlsym(RTLD_DEFAULT, "PMPI_" #name);
#define CHECK(name) missing = mpi_functions.name ? missing : "MPI_" #name;
    REQUIRED_MPI_FUNCTIONS(LOAD)
    OPTIONAL_MPI_FUNCTIONS(LOAD)
    REQUIRED_MPI_FUNCTIONS(CHECK)
    return missing;
}
