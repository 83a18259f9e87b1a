#include "mpi/outbox.h"

#include <stdlib.h>
#include <string.h>

typedef struct sent_message {
    hccl_handle request;
    struct sent_message *next;
    int64_t body[];
} sent_message;

static sent_message *undelivered;

bool outbox_send(hccl_handle comm, int peer, int tag, const void *message, size_t bytes) {
    sent_message *sent = malloc(sizeof *sent + bytes);
    if (!sent || mpi_isend(memcpy(sent->body, message, bytes), bytes, peer, tag, comm, false,
                           &sent->request)) {
        free(sent);
        return false;
    }
    sent->next = undelivered;
    undelivered = sent;
    return true;
}

bool outbox_is_delivered(void) {
    for (sent_message **link = &undelivered; *link;) {
        sent_message *sent = *link;
        bool done;
        mpi_test(&sent->request, &done);
        if (done) {
            *link = sent->next;
            free(sent);
        } else {
            link = &sent->next;
        }
    }
    return !undelivered;
}
