/* The memory that local peers share. It belongs to the process, and serves all its communicators.
   Each rank writes only to its own segment:

       header | a mailbox per local peer and lane | staging rings */
#pragma once

#include "kernels/copy.h"
#include "transport/shm/shm.h"

enum { CACHE_LINE = 64, INLINE_BYTES = 48, RING_COUNT = HCCL_MAX_LANES };

/* How a message gets across. The sender chooses, so ranks need not agree on their buffers. */
typedef enum {
    SHM_INLINE,  /* In the descriptor itself. */
    SHM_STAGED,  /* Copied to one of the sender's rings. */
    SHM_REGISTERED,  /* Read where it lies, in registered memory. */
    SHM_SINGLE_COPY, /* Read where it lies, by the kernel. */
    SHM_BY_MPI,
    SHM_OVERFLOW /* By MPI, and with no descriptor (overflow.c). */
} shm_protocol;

static inline bool is_zero_copy(shm_protocol protocol) {
    return protocol == SHM_REGISTERED || protocol == SHM_SINGLE_COPY;
}

/* A stream is a sequence of messages that are received in order: those of one communicator's
   collectives, or of its batches in one direction. */
static inline uint64_t stream_of(uint64_t key, hccl_traffic traffic) {
    return (key << HCCL_TRAFFIC_BITS | traffic) & ((UINT64_C(1) << 44) - 1);
}

static inline uint64_t stream_of_lane(const hccl_lane *lane) {
    return stream_of(lane->comm->journal.key, lane->run->traffic);
}

static inline bool is_stream_of(uint64_t stream, const hccl_comm *comm) {
    return (stream ^ stream_of(comm->journal.key, 0)) >> HCCL_TRAFFIC_BITS == 0;
}

/* Two of 64, as in a Bloom filter. */
static inline uint64_t stream_bits(uint64_t stream) {
    uint64_t hash = mix(0, stream);
    return UINT64_C(1) << hash % 64 | UINT64_C(1) << hash / 64 % 64;
}

/* Announces one message. It is valid once the label ends in the ticket that is due. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t label;
    uint32_t call_hash, bytes;
    union {
        char payload[INLINE_BYTES];
        struct {
            uint64_t region, offset, rest;
            /* Set when the sender fails: its caller may then reuse the memory. */
            _Atomic bool withdrawn;
            bool is_timed;    /* For the race between a ring and the kernel. */
            bool offers_rest; /* The receiver may read the block's `rest` too. */
        };
    };
} shm_descriptor;

/* The ticket takes the lowest byte. */
static inline uint64_t label_of(uint64_t stream, uint8_t dtype, shm_protocol protocol) {
    return stream << 20 | dtype << 12 | protocol << 8;
}

static inline uint64_t stream_in(uint64_t label) { return label >> 20; }
static inline uint8_t dtype_in(uint64_t label) { return label >> 12; }
static inline shm_protocol protocol_in(uint64_t label) { return label >> 8 & 15; }

/* Between a ring and the kernel's copy, for each power of two of bytes (link_race.c). */
enum { RACED_SIZES = 4 };

typedef struct {
    _Atomic int64_t from_ring, by_kernel; /* In ns for a MiB; 0 until it has been tried. */
} shm_reading_times;

typedef struct {
    int64_t staging_ns_per_mib;
    unsigned messages;
} shm_link_race;

/* Ticket n uses entry n % HCCL_QUEUE_DEPTH. Tickets wrap. */
typedef struct {
    shm_descriptor descriptors[HCCL_QUEUE_DEPTH];                     /* To the local peer. */
    _Alignas(HCCL_ALIGNMENT) _Atomic uint32_t acks[HCCL_QUEUE_DEPTH]; /* For its descriptors. */
    /* The `stream_bits` of the sends that wait for room in the queue. */
    _Alignas(HCCL_ALIGNMENT) _Atomic uint64_t blocked_streams;
    _Atomic uint8_t winners[RACED_SIZES]; /* Protocols for our sends; 0 before a verdict. */
    _Alignas(CACHE_LINE) _Atomic uint32_t overflows_sent, overflows_taken;
    _Atomic uint32_t unsliced_steps; /* Of reading the peer's blocks. It rises before the ack. */
    _Alignas(CACHE_LINE) shm_reading_times reading_times[RACED_SIZES]; /* Of the peer's data. */
} shm_mailbox;

typedef struct {
    uint64_t token;
    shm_mailbox mailboxes[];
} shm_segment;

/* Positions only grow; the place in the ring is the position modulo its span. */
typedef struct shm_ring {
    uint64_t head, oldest;
    size_t start;   /* In the segment. */
    int promised;   /* Sends that have room here and are not announced yet. */
    uint64_t first_promised;
} shm_ring;

/* What an unconfirmed send holds. */
typedef struct {
    const shm_ring *ring; /* NULL if it is not staged. */
    uint64_t position, owner;
} shm_holding;

/* A message that was moved out of a full queue before its receive was posted. */
typedef struct shm_unexpected {
    struct shm_unexpected *next;
    uint64_t label;
    hccl_envelope envelope;
    char data[];
} shm_unexpected;

/* This rank's private view of its traffic with one local peer on one lane. */
typedef struct {
    shm_mailbox *ours, *theirs;
    uint32_t sends_announced, sends_confirmed, first_untaken;
    uint64_t blocked_streams; /* As in `ours`. */
    uint64_t last_offset, next_offset; /* Of the peer's small staged data; the latter a guess. */
    int unexpected_count, looks_until_asking;
    shm_unexpected *unexpected, **unexpected_end;
    uint32_t taken[HCCL_QUEUE_DEPTH]; /* By entry: the last ticket that was taken from it. */
    shm_holding holdings[HCCL_QUEUE_DEPTH];
    shm_link_race races[RACED_SIZES];
    int64_t blocked_since, catching_up_since; /* For overflow.c, as are the next. */
    uint32_t overflows_seen_taken;
    shm_unexpected *overflow_header; /* Whose data is still to come. */
    bool has_open_offer; /* For unsliced.c, as are the next. */
    uint32_t last_offer, steps_seen;
} shm_channel;

typedef struct {
    shm_segment *segment;
    int pid;
} shm_peer;

enum { READABLE_BUFFERS = 256 };

typedef struct hccl_shm {
    int own, count;
    size_t ring_bytes, ring_span; /* The latter is the former, rounded up to a power of two. */
    shm_peer *peers;
    shm_channel *channels;
    shm_ring rings[RING_COUNT];
    uintptr_t readable[READABLE_BUFFERS]; /* Own ones that the kernel could read, by a hash. */
} hccl_shm;

void detach_segments(hccl_fabric *fabric);

/* NULL if this rank shares no memory. */
TRANSPORT_STATE(shm_fabric, SHM_TRANSPORT, hccl_fabric, { hccl_shm *shm; })

static inline hccl_shm *shm_of(const hccl_comm *comm) {
    return shm_fabric(comm->settings.fabric)->shm;
}

static inline shm_channel *channel_to(const hccl_shm *shm, int local_rank, int lane) {
    return &shm->channels[lane * shm->count + local_rank];
}

static inline int local_rank_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    return lane->comm->settings.peers[transfer->message->peer].local_rank;
}

static inline shm_channel *channel_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    return channel_to(shm_of(lane->comm), local_rank_of(lane, transfer), lane->number);
}

/* In the segment, of a position in a ring. */
static inline size_t offset_of(const hccl_shm *shm, const shm_ring *ring, uint64_t position) {
    return ring->start + (position & (shm->ring_span - 1));
}

static inline char *own_address(const hccl_shm *shm, size_t offset) {
    return (char *)shm->peers[shm->own].segment + offset;
}

static inline bool has_ack(const shm_mailbox *receiver, uint32_t ticket) {
    uint32_t ack = atomic_load_explicit(&receiver->acks[ticket % HCCL_QUEUE_DEPTH],
                                            memory_order_acquire);
    return (int32_t)(ack - ticket) >= 0;
}
