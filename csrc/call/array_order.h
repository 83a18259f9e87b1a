/* As in mpi4py, an array in Fortran order moves in the order of its memory. mpi4py refuses views
   with gaps; they move in the order of their indices, and must keep those where the two meet. */
#pragma once

#include "call/buffer.h"

/* 0 for a buffer that any order fits, and for one whose datatype says where each byte goes. */
uint8_t order_of(const call_buffer *buffer);
/* The array's layout with its last index fastest, or else its first. NULL after refusing. */
const hccl_layout *hold_array_layout(const call_buffer *buffer, bool last_is_fastest,
                                     held_resources *held);
/* If one is a view and the other a Fortran-order array of its shape, or a stack of that shape, both
   move by their indices. */
bool align_orders(call_buffer *one, call_buffer *other, held_resources *held);
/* Either may be NULL. */
bool describe_orders(hccl_arguments *arguments, const call_buffer *read, const call_buffer *written,
                     held_resources *held);
