/* What all communicators within one set of ranks share: a pair of private MPI communicators, and
   the transports. */
#pragma once

#include "mpi/calls.h"

typedef struct hccl_fabric hccl_fabric;

/* What a message belongs to. A batch's tag is the receiver's context, shifted by these bits, and
   one of these. Python's messages about a communicator take the first. */
#define HCCL_TRAFFIC_BITS 2
typedef enum { HCCL_COLLECTIVE_TRAFFIC, HCCL_BATCH_UPWARD, HCCL_BATCH_DOWNWARD } hccl_traffic;

typedef enum {
    HCCL_QUERY,
    HCCL_ANSWER,
    HCCL_NOTIFICATION,
    HCCL_SURVEY_QUERY,
    HCCL_SURVEY_ANSWER
} hccl_control_tag;

/* ---- From here on for C only ---- */

/* Tags on `data` that belong to no communicator. */
enum { NOTE_TAG, OVERFLOW_TAG };

/* Each transport has a few words in every fabric, communicator, lane and transfer, which only it
   understands. They start as zeros. */
enum { SHM_TRANSPORT, P2P_TRANSPORT, TRANSPORT_COUNT };
typedef uint64_t transport_words[TRANSPORT_COUNT][4];

/* Defines `name(holder)`, which gives a transport's words as a `name##_state` of these fields. */
#define TRANSPORT_STATE(name, transport, holder_type, ...)                                    \
    typedef struct __attribute__((may_alias)) __VA_ARGS__ name##_state;                       \
    _Static_assert(sizeof(name##_state) * TRANSPORT_COUNT <= sizeof(transport_words), #name); \
    static inline name##_state *name(const holder_type *holder) {                             \
        return (name##_state *)holder->transports[transport];                                 \
    }

/* Combined by XOR over all ranks and communicators, `calls` is 0 if the ranks made the same calls.
   That means nothing unless `inconclusive` is 0 too. */
typedef struct {
    uint64_t calls, inconclusive;
} hccl_checksum;

struct hccl_fabric {
    hccl_handle data, control;
    hccl_handle barrier; /* The request of the one in MPI_Finalize. */
    int tag_bits;
    bool joins_jobs, has_entered_barrier;
    transport_words transports;
    hccl_checksum checksum, total; /* This rank's, and that of all ranks at the end. */
    _Atomic uint64_t *_Atomic bytes_sent; /* By rank, for the profile. Else NULL. */
    hccl_fabric *next;
};
