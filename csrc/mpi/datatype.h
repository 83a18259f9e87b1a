/* MPI's datatypes, flattened once into layouts. */
#pragma once

#include "mpi/layout.h"
#include "mpi/library.h"

#define HCCL_NOT_A_PAIR 255

typedef struct hccl_datatype {
    hccl_handle handle; /* The user's, for users' ops. MPI_Type_free still ends it. */
    int64_t size, extent, true_start, true_end; /* The last two bound what one instance touches. */
    const hccl_layout *layout;                  /* NULL only if `size` is 0. */
    bool one_run; /* One instance's bytes lie side by side, in order, from `true_start`. */
    bool predefined;
    uint8_t element, element_bytes; /* The one kind of basic element, as in elements.py. */
    uint8_t pair_value; /* If it holds only one of MPI's pairs, as for `hccl_pair_bytes`. */
} hccl_datatype;

/* Returns NULL without memory, or if MPI cannot describe it. The handle must not be the null one.
   The record outlives MPI_Type_free until it is released. */
const hccl_datatype *hccl_acquire_datatype(hccl_handle handle);
void hccl_release_datatype(const hccl_datatype *datatype);
/* 0 for a derived one. */
int64_t hccl_size_of_predefined(hccl_handle handle);

typedef struct {
    int64_t count;
    const void *lengths, *displacements, *types;
    bool has_large_counts;
} hccl_struct_arguments;

/* Call it once MPI has made the struct. To ask MPI for the parts later costs more than all the
   rest of a first use, so a program that keeps using new structs has them flattened now. */
void hccl_note_new_struct(hccl_handle handle, const hccl_struct_arguments *given);

/* MPI's constants, and the codes of elements.py. */
typedef struct {
    int named, dup, contiguous, vector, hvector, indexed, hindexed, indexed_block, hindexed_block;
    int structure, subarray, darray, resized, value_index, f90_integer, f90_real, f90_complex;
    int order_c, distribute_cyclic, distribute_none, default_darg;
    uint8_t byte_element, structured_element;
    uint8_t integer_elements[6], real_elements[6], complex_elements[6]; /* By log2 of the size. */
} hccl_datatype_facts;

typedef struct {
    hccl_handle handle;
    uint8_t element, element_bytes, pair_value;
} hccl_named_datatype;

/* Call once, after hccl_load_mpi. Returns false if MPI lacks a function, or without memory. */
bool hccl_learn_datatypes(const hccl_datatype_facts *facts, const hccl_named_datatype *named,
                          int count);

/* ---- From here on for C only ---- */

/* While it stands still, a record that was acquired once still exists. */
extern _Atomic uint64_t hccl_datatypes_freed;
void hccl_acquire_datatype_again(const hccl_datatype *derived);
