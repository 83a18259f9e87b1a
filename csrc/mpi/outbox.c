#include "mpi/outbox.h"

#include <stdlib.h>
#include <string.h>

typedef struct sent_message {
    hccl_handle request;
    const void *sender;
    struct sent_message *next;
    int64_t body[];
} sent_message;

static sent_message *undelivered;

bool outbox_send(hccl_handle comm, int peer, int tag, const void *message, size_t bytes,
                 bool synchronous, const void *sender) {
    sent_message *sent = malloc(sizeof *sent + bytes);
    if (!sent || mpi_isend(memcpy(sent->body, message, bytes), bytes, peer, tag, comm, synchronous,
                           &sent->request)) {
        free(sent);
        return false;
    }
    control_bytes += bytes;
    sent->sender = sender;
    sent->next = undelivered;
    undelivered = sent;
    return true;
}

bool outbox_has_delivered(const void *sender) {
    bool all = true;
    for (sent_message **link = &undelivered, *sent; (sent = *link);) {
        bool done = false;
        if (!sender || sent->sender == sender) {
            mpi_test(&sent->request, &done);
            all &= done;
        }
        if (done) {
            *link = sent->next;
            free(sent);
        } else {
            link = &sent->next;
        }
    }
    return all;
}
