/* The memory that neighbours share. Each rank writes only to its own segment:

       header | a mailbox per neighbour and lane | a staging ring per lane */
#pragma once

#include "copy.h"
#include "runtime.h"

enum { CACHE_LINE = 64, INLINE_BYTES = 48 };

/* How a message gets across. The sender chooses, so ranks need not agree on their buffers. */
typedef enum {
    CARRIER_INLINE,  /* In the notice itself. */
    CARRIER_STAGED,  /* Copied to the sender's ring. */
    CARRIER_REGION,  /* Read where it lies, in registered memory. */
    CARRIER_PROCESS, /* Read where it lies, by the kernel. */
    CARRIER_MPI
} shm_carrier;

/* Announces one message. It is valid once `ticket` has the number that the receiver expects. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint32_t ticket;
    uint32_t stamp, bytes, carrier;
    union {
        char payload[INLINE_BYTES];
        struct {
            uint64_t region, offset;
        };
    };
} shm_notice;

/* Ticket n uses entry n % HCCL_QUEUE_DEPTH; tickets start at 1 and wrap. */
typedef struct {
    shm_notice notices[HCCL_QUEUE_DEPTH];                                 /* To the neighbour. */
    _Alignas(HCCL_ALIGNMENT) _Atomic uint32_t receipts[HCCL_QUEUE_DEPTH]; /* For its notices. */
} shm_mailbox;

typedef struct {
    uint64_t token;
    /* Set when the owner fails: its caller may then reuse memory that a neighbour is reading. */
    _Atomic bool withdrawn;
    shm_mailbox mailboxes[];
} shm_segment;

/* This rank's private view of its traffic with one neighbour on one lane. */
typedef struct {
    shm_mailbox *ours, *theirs;
    uint32_t sends_posted, sends_announced, sends_confirmed, receives_posted, receives_seen;
    uint64_t ring_positions[HCCL_QUEUE_DEPTH]; /* Of each unconfirmed send that is staged. */
} shm_channel;

/* Positions only grow; the place in the ring is the position modulo its size. */
typedef struct {
    uint64_t head, oldest;
} shm_ring;

typedef struct {
    char **bases; /* By neighbour. */
    size_t own_bytes;
} shm_region;

typedef struct {
    shm_segment *segment;
    int pid;
} shm_neighbour;

typedef struct hccl_shm {
    int own, count, region_count;
    bool single_copy;
    size_t ring_bytes; /* A power of two. */
    shm_neighbour *neighbours;
    shm_channel *channels;
    shm_region *regions;
    shm_ring rings[HCCL_MAX_LANES];
    store_chooser stores, lent_sum_stores; /* For staging, and for sums in registered memory. */
} hccl_shm;

static inline shm_channel *channel_to(const hccl_shm *shm, int neighbour, int lane) {
    return &shm->channels[lane * shm->count + neighbour];
}

static inline size_t ring_offset(const hccl_shm *shm, int lane) {
    return sizeof(shm_segment) + HCCL_MAX_LANES * shm->count * sizeof(shm_mailbox) +
           lane * shm->ring_bytes;
}

/* In the segment, of a position in a lane's ring. */
static inline size_t offset_of(const hccl_shm *shm, int lane, uint64_t position) {
    return ring_offset(shm, lane) + (position & (shm->ring_bytes - 1));
}

/* Empties this rank's queues. No neighbour may be in a call. */
void shm_reset(hccl_shm *shm);
void shm_withdraw(hccl_shm *shm);
void shm_free(hccl_shm *shm);
