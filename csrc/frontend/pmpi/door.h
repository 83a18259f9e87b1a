/* The door of compiled code: what csrc/interpose hands to this library. Its calls run no Python,
   but to plan, to make a communicator and to explain a stall. The caller may or may not hold the
   GIL, and keeps it as it would in MPI's own call. */
#pragma once

#include "engine/engine.h"
#include "engine/finalize.h"
#include "engine/lifecycle.h"

/* MPI's constants. */
typedef struct {
    uintptr_t in_place;
    hccl_handle null_request, null_datatype, null_op;
    hccl_handle kernel_ops[12], refused_ops[3];
    bool locks_in_ops;
} hccl_door_facts;

/* `interposer` is the address of `hccl_interposer`, and `services` that of the Python module
   runtime/compiled_calls.py. */
void hccl_open_door(uintptr_t interposer, uintptr_t services, const hccl_door_facts *facts);

/* ---- From here on for C only ---- */

#include "interpose/interposer.h"

extern hccl_door_facts door;
extern interposer *door_interposer;

/* While it is above 0, this thread's collectives and constructors are ours, and meant for MPI. */
extern _Thread_local int calls_mpi_itself;

static inline int pass_on(mpi_function_id function, const word *arguments) {
    return door_interposer->pass_on(function, arguments);
}

static inline bool has_narrow_handles(void) {
    return hccl_loaded_mpi()->handle_bytes == sizeof(int);
}

static inline hccl_handle as_handle(word argument) {
    return has_narrow_handles() ? (hccl_handle)(int)argument : argument;
}

static inline hccl_handle read_handle(word array, int index) {
    return has_narrow_handles() ? (hccl_handle)((int *)array)[index] : ((word *)array)[index];
}

static inline void write_handle(word array, int index, hccl_handle handle) {
    if (has_narrow_handles()) {
        ((int *)array)[index] = handle;
    } else {
        ((word *)array)[index] = handle;
    }
}

static inline unsigned bucket_of(uint64_t key, int bits) {
    return key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits);
}
