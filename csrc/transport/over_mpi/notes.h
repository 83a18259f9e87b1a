/* Small messages that name their communicator by its key, and so need no context. */
#pragma once

#include "transport/over_mpi/peers.h"

typedef enum {
    NOTE_CONTEXT,   /* The sender's. */
    NOTE_RECEIPT,   /* What it has received. */
    NOTE_MESSAGE,   /* Of a collective. */
    NOTE_STALE_TAGS /* Those of its messages that a failure may have left unreceived. */
} p2p_note_kind;

typedef struct p2p_note {
    struct p2p_note *next;
    uint64_t key;
    int32_t rank, kind;
    union {
        int context, tag_count;
        p2p_count received;
        struct {
            hccl_envelope envelope;
            bool has_data, tags_follow;
        };
    };
    _Alignas(int) char data[];
} p2p_note;

/* Signs and sends it, with that much data. `sender` is for the outbox. It may note a fault. */
bool send_note(hccl_comm *comm, int rank, p2p_note *note, size_t bytes, const void *sender);
/* Takes in what has come for any communicator. */
void collect_notes(hccl_fabric *fabric);
/* The same, and acts on the contexts and receipts of this one. */
void read_notes(hccl_comm *comm);
/* The link to the oldest note of this kind from that rank, or from any for -1. Else NULL. */
p2p_note **find_note(const hccl_comm *comm, p2p_note_kind kind, int rank);
void drop_note(p2p_note **link);
/* Drops all of this communicator's, and those that came too late for a freed one. */
void drop_notes(const hccl_comm *comm);
