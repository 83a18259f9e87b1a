#include "observe/json.h"

#include <limits.h>
#include <link.h>
#include <unistd.h>

enum { MOST_RUNS = 256 };

void put_string(FILE *out, const char *text) {
    if (!text) {
        fputs("null", out);
        return;
    }
    fputc('"', out);
    for (const unsigned char *each = (const unsigned char *)text; *each; each++) {
        *each < ' ' || *each == '"' || *each == '\\' ? fprintf(out, "\\u%04x", *each)
                                                     : fputc(*each, out);
    }
    fputc('"', out);
}

static int length_of_run(const int *ranks, int count) {
    int length = 1;
    while (length < count && ranks[length] - ranks[length - 1] == ranks[1] - ranks[0]) {
        length++;
    }
    return length;
}

void put_ranks(FILE *out, const int *ranks, int count) {
    int runs = 0;
    for (int first = 0; first < count; first += length_of_run(ranks + first, count - first)) {
        runs++;
    }
    if (runs > MOST_RUNS) {
        fputs("null", out);
        return;
    }
    fputc('[', out);
    for (int first = 0, length; first < count; first += length) {
        length = length_of_run(ranks + first, count - first);
        put_comma(out, first);
        fprintf(out, "[%d,%d,%d]", ranks[first], length,
                length > 1 ? ranks[first + 1] - ranks[first] : 1);
    }
    fputc(']', out);
}

typedef struct {
    uintptr_t address;
    FILE *out;
} wanted_code;

static int put_if_in_file(struct dl_phdr_info *file, size_t size, void *context) {
    (void)size;
    const wanted_code *wanted = context;
    uintptr_t offset = wanted->address - file->dlpi_addr;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz) {
            char program[PATH_MAX] = "";
            bool is_program =
                !*file->dlpi_name && readlink("/proc/self/exe", program, sizeof program - 1) > 0;
            fputc('[', wanted->out);
            put_string(wanted->out, is_program ? program : file->dlpi_name);
            fprintf(wanted->out, ",%lu]", offset);
            return true;
        }
    }
    return false;
}

/* Not by dladdr, which would wait for a library whose constructor is in the very call. */
void put_code_address(FILE *out, uintptr_t address) {
    if (!address || !dl_iterate_phdr(put_if_in_file, &(wanted_code){address - 1, out})) {
        fputs("null", out);
    }
}

void put_comm(FILE *out, const observed_comm *comm) {
    if (!comm) {
        fputs("null", out);
        return;
    }
    const rank_list *ranks = comm->ranks;
    fprintf(out, "{\"id\":%lu,\"is_exact\":%d,\"is_inter\":%d,\"size\":%d,\"name\":", comm->id,
            comm->is_exact, comm->is_inter, ranks ? ranks->size : 0);
    put_string(out, comm->name);
    fputs(",\"ranks\":", out);
    ranks ? put_ranks(out, ranks->in_job, ranks->size) : put_string(out, NULL);
    fputc('}', out);
}
