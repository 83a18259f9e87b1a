/* Keeps a rank that only sends within its journal of its receiver, and bounds the memory that its
   messages take there. Receipts move the window on. A send that would leave it is synchronous. */
#pragma once

#include "transport/over_mpi/peers.h"

enum { RECEIPT_INTERVAL = 500, WINDOW_MESSAGES = SURE_LEAD + RECEIPT_INTERVAL };
enum { RECEIPT_BYTES = 2 << 20, WINDOW_BYTES = 2 * RECEIPT_BYTES };

/* They cover the window, and the sends of all lanes that are under way when it closes. */
enum { KEPT_TAGS = 2048 };

bool window_has_room(hccl_comm *comm, p2p_peer *peer, size_t bytes);
/* Returns whether the send must be synchronous. */
bool count_send(hccl_comm *comm, p2p_peer *peer, int tag, size_t bytes);
void count_receive(hccl_comm *comm, int rank, size_t bytes);

/* A synchronous send has ended, so its receiver has caught up. */
static inline void open_window(p2p_peer *peer) { peer->confirmed = peer->sent; }
