/* What the slice loop needs of a way to move messages. All of it needs the engine lock, and lets go
   of it while data moves. */
#pragma once

#include "state/envelope.h"
#include "state/lock.h"

/* A rank that only sends gets this many small messages ahead, whatever its receiver does. It first
   waits a while, because the way there is slower than the usual one. */
enum { SURE_LEAD = 1000, SMALL_MESSAGE_BYTES = 8 << 10, PATIENCE_WITH_RECEIVER = 10 * MILLISECOND };

/* Within a host, longer data follows its header in a message of its own. Together they could be too
   long for MPI to buffer, where the program's own message would not have been. */
enum { MOST_BYTES_WITH_HEADER = 2000 };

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
    /* Again and again, once no more calls will run: discards what peers have sent in vain. */
    void (*clean_up)(hccl_comm *comm);
    /* Returns whether all that was abandoned has come to an end. */
    bool (*drain)(hccl_comm *comm);
    /* Whether `peer` has yet to take a message whose send is done. */
    bool (*awaits)(hccl_comm *comm, int peer);
    /* A peer has stalled. If it only needs this rank to let small sends through, as MPI would, that
       happens now. */
    void (*unblock)(hccl_comm *comm, int peer, bool lacks_context);
    /* The communicator resumes after a failure, or is freed. */
    void (*reset)(hccl_comm *comm);
    void (*close)(hccl_comm *comm);
    /* Now and then, while a call stalls or the watchdog runs. */
    void (*tend)(hccl_fabric *fabric);
    /* The fabric has no communicator left, and will get none. */
    void (*leave)(hccl_fabric *fabric);
} hccl_transport;

/* Messages between two ranks pair up in the order of their round, so they start in it. */
static inline bool start_in_turn(hccl_lane *lane, hccl_transfer *transfer) {
    return transfer->state == TRANSFER_PENDING &&
           !(transfer->previous && transfer->previous->state == TRANSFER_PENDING) &&
           transfer->transport->start(lane, transfer);
}
