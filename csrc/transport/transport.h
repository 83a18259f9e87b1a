/* What the slice loop needs of a way to move messages. All of it needs the engine lock, and lets go
   of it while data moves. */
#pragma once

#include "lock.h"

typedef struct hccl_transport {
    /* Sees each pending transfer of a round in turn. It may start one at once. */
    void (*post)(hccl_lane *lane, hccl_transfer *transfer);
    /* Tries to start a pending transfer, which may also end it or pass it to another transport.
       Returns whether anything changed. */
    bool (*start)(hccl_lane *lane, hccl_transfer *transfer);
    /* Returns whether a transfer in flight is done now. */
    bool (*test)(hccl_lane *lane, hccl_transfer *transfer);

    /* The rest may be NULL. */

    /* The folds are done with a borrowed message. */
    void (*release)(hccl_lane *lane, hccl_transfer *transfer);
    /* Gives up a round that will never finish. */
    void (*abandon)(hccl_lane *lane);
    /* Returns whether all that was abandoned has come to an end. */
    bool (*drain)(hccl_comm *comm);
    /* Whether `peer` has yet to take a message whose send is done. */
    bool (*awaits)(hccl_comm *comm, int peer);
    /* A peer has stalled. If it only needs this rank to let small sends through, as MPI would, that
       happens now. */
    void (*unblock)(hccl_comm *comm, const hccl_query *query);
    /* The communicator resumes after a failure, or is freed. */
    void (*reset)(hccl_comm *comm);
    void (*close)(hccl_comm *comm);
} hccl_transport;

extern const hccl_transport p2p_transport, shm_transport;

/* Tries to run a small call that the journal has just entered in one step (shm_short.c). If a peer
   is late, the slice loop must do all but the sends and the early copies. */
typedef enum { SHORT_DECLINED, SHORT_POSTED, SHORT_DONE } short_outcome;
short_outcome shm_run_short(hccl_comm *comm, const hccl_call *call);

enum { TRANSPORT_COUNT = 2 };
static const hccl_transport *const TRANSPORTS[TRANSPORT_COUNT] = {&shm_transport, &p2p_transport};

/* Both ends of a message must arrive at the same one. */
static inline const hccl_transport *transport_to(const hccl_lane *lane, int peer) {
    bool is_local = lane->comm->settings.peers[peer].local_rank >= 0;
    return is_local && lane->run->plan->link != HCCL_P2P ? &shm_transport : &p2p_transport;
}

/* Messages between two ranks pair up in the order of their round, so they start in it. */
static inline bool start_in_turn(hccl_lane *lane, hccl_transfer *transfer) {
    return transfer->state == TRANSFER_PENDING &&
           !(transfer->previous && transfer->previous->state == TRANSFER_PENDING) &&
           transfer->transport->start(lane, transfer);
}

#define FOR_EACH_TRANSPORT(function, ...)                \
    for (int each = 0; each < TRANSPORT_COUNT; each++) { \
        if (TRANSPORTS[each]->function) {                \
            TRANSPORTS[each]->function(__VA_ARGS__);     \
        }                                                \
    }

static inline bool transports_drain(hccl_comm *comm) {
    bool drained = true;
    for (int i = 0; i < TRANSPORT_COUNT; i++) {
        drained &= !TRANSPORTS[i]->drain || TRANSPORTS[i]->drain(comm);
    }
    return drained;
}

static inline bool transports_await(hccl_comm *comm, int peer) {
    bool awaited = false;
    for (int i = 0; i < TRANSPORT_COUNT; i++) {
        awaited |= TRANSPORTS[i]->awaits && TRANSPORTS[i]->awaits(comm, peer);
    }
    return awaited;
}
