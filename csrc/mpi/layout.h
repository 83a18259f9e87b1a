/* Layouts: data with gaps, copied as if it were packed, from any byte. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Immutable nested strided runs. Instances repeat at its extent without end. */
typedef struct hccl_layout hccl_layout;

/* A stream of bytes in packed order.
   Neither layout nor array: contiguous from `base + offset`.
   Layout only: its instances from `base + offset`. `base` is NULL for MPI_BOTTOM.
   Array only: the array at `base` in C order, from byte `offset` of its packed stream.
   Both: the layout's addresses, plus `offset`, are positions in the array's packed stream. */
typedef struct {
    char *base;
    int64_t offset;
    const hccl_layout *layout, *array;
} hccl_view;

void hccl_gather(const hccl_view *view, int64_t position, char *to, size_t bytes);
void hccl_gather_for_another_core(const hccl_view *view, int64_t position, char *to, size_t bytes);
void hccl_scatter(const hccl_view *view, int64_t position, const char *from, size_t bytes);
/* The bytes that are read and those that are written must not overlap. */
void hccl_copy_between(const hccl_view *to, int64_t to_position, const hccl_view *from,
                       int64_t from_position, size_t bytes);
/* The same, for a destination that is too large for the cache. */
void hccl_copy_long_runs_to_memory(const hccl_view *to, int64_t to_position, const hccl_view *from,
                                   int64_t from_position, size_t bytes);

/* Strides are in bytes. Returns NULL without memory. */
hccl_layout *hccl_layout_of_array(int dimensions, const int64_t *shape, const int64_t *strides,
                                  int64_t item_bytes);
/* Accepts NULL. */
void hccl_free_layout(hccl_layout *layout);

/* ---- From here on for C only ---- */

/* The run that holds some position, and the strided series of equal runs that it belongs to. */
typedef struct {
    uintptr_t address; /* Of that position. */
    int64_t run, left_in_run;
    int64_t left_in_series, stride; /* The runs that are left include this one. */
} run_series;

run_series find_runs(const hccl_view *view, int64_t position);
