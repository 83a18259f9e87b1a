/* A call from Fortran returns into MPI's bindings, and the program's line lies further up. */
#pragma once

#include "interpose/interposer.h"

/* `frame` is any address in the interposer's frame of the call. */
word caller_of_bindings(const interposer *it, word caller, const word *frame);

static inline bool is_in_bindings(const interposer *it, word address) {
    bool is_in = false;
    for (int i = 0; i < it->binding_count; i++) {
        is_in |= it->bindings[i][0] <= address && address < it->bindings[i][1];
    }
    return is_in;
}
