#include "interpose/import_table.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const ElfW(Phdr) *find_segment(const struct dl_phdr_info *library, unsigned type) {
    for (int i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type == type) {
            return &library->dlpi_phdr[i];
        }
    }
    return NULL;
}

static uintptr_t dynamic_entry(const struct dl_phdr_info *library, int tag) {
    const ElfW(Phdr) *segment = find_segment(library, PT_DYNAMIC);
    const ElfW(Dyn) *entry = segment ? (void *)(library->dlpi_addr + segment->p_vaddr) : NULL;
    while (entry && entry->d_tag != DT_NULL && entry->d_tag != tag) {
        entry++;
    }
    return entry && entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* Some dynamic linkers have added the library's address already. */
static const void *dynamic_table(const struct dl_phdr_info *library, int tag) {
    uintptr_t address = dynamic_entry(library, tag);
    return (void *)(address < library->dlpi_addr ? library->dlpi_addr + address : address);
}

/* The linker has made the whole pages of one segment read-only. */
static bool protect_slots(const struct dl_phdr_info *library, int protection) {
    const ElfW(Phdr) *sealed = find_segment(library, PT_GNU_RELRO);
    if (!sealed) {
        return true;
    }
    uintptr_t size = getpagesize(), start = library->dlpi_addr + sealed->p_vaddr;
    uintptr_t first_page = start & -size, end = (start + sealed->p_memsz) & -size;
    return !mprotect((void *)first_page, end - first_page, protection);
}

void redirect_imports(const struct dl_phdr_info *library, import_chooser *choose, void *context) {
    static const int TABLES[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const ElfW(Sym) *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    bool is_writable = false;
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *relocations = dynamic_table(library, TABLES[table][0]);
        size_t count = dynamic_entry(library, TABLES[table][1]) / sizeof *relocations;
        /* Most relocations of a large library name no symbol, and those come first. */
        size_t first = TABLES[table][0] == DT_RELA ? dynamic_entry(library, DT_RELACOUNT) : 0;
        for (size_t i = first; i < count; i++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
            const char *name = names + symbol->st_name;
            if (strncmp(name + (*name == 'P'), "MPI_", 4) == 0 || strncmp(name, "Py_", 3) == 0) {
                void **slot = (void **)(library->dlpi_addr + relocations[i].r_offset);
                bool is_weak = ELF64_ST_BIND(symbol->st_info) == STB_WEAK;
                void *chosen = choose(name, *slot, is_weak, context);
                if (chosen != *slot &&
                    (is_writable = is_writable || protect_slots(library, PROT_READ | PROT_WRITE))) {
                    *slot = chosen;
                }
            }
        }
    }
    if (is_writable) {
        protect_slots(library, PROT_READ);
    }
}
