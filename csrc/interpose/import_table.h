/* The table through which a loaded library calls the functions of others. */
#pragma once

#include <link.h>
#include <stdbool.h>

/* Returns where calls of that name should go in place of `now`. */
typedef void *import_chooser(const char *name, void *now, bool is_weak, void *context);

/* Asks `choose` about each function of MPI's or Python's that the library calls. */
void redirect_imports(const struct dl_phdr_info *library, import_chooser *choose, void *context);
