/* How an object of a lower-case collective travels: in a header of fixed size, and what does not
   fit as a payload in a further call. Each rank chooses the form of its own object. */
#pragma once

#include <stdint.h>

typedef enum {
    HCCL_NO_OBJECT, /* Nobody has written the header. */
    HCCL_PICKLED,
    HCCL_MARSHALLED,
    HCCL_PLAIN_ARRAY,
    HCCL_PYTHON_FLOAT, /* All from here on are numbers. */
    HCCL_PYTHON_INT,
    HCCL_PYTHON_BOOL,
    HCCL_NUMPY_FLOAT,
    HCCL_NUMPY_INT
} hccl_object_form;

typedef struct {
    int64_t payload_bytes; /* 0 if all of the object lies in `data`. */
    uint8_t form, op;
    uint8_t payloads_follow; /* For this object, or for another of the same call. */
    uint8_t data_bytes;
    uint8_t dtype, is_fortran, dimension_count; /* Of an array. Its shape leads `data`. */
    char data[241];
} hccl_object_header;
