#include "transport/shm/segments.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

int hccl_create_memory_file(void) {
    enum { CLOSE_ON_EXEC = 1 };
    return syscall(SYS_memfd_create, "hccl_mpi", CLOSE_ON_EXEC);
}

char *hccl_map(int file, size_t bytes, bool writable) {
    char *address = mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    return address == MAP_FAILED ? NULL : address;
}

void hccl_unmap(char *address, size_t bytes, bool discard) {
    if (discard) {
        madvise(address, bytes, MADV_REMOVE);
    }
    munmap(address, bytes);
}

bool hccl_unshare(char *address, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return mmap(address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED;
}

static size_t ring_start(int local_size, size_t ring_bytes, int ring) {
    size_t mailboxes = HCCL_MAX_LANES * local_size * sizeof(shm_mailbox);
    return sizeof(shm_segment) + mailboxes + ring * ring_bytes;
}

size_t hccl_segment_bytes(int local_size, size_t ring_bytes) {
    return ring_start(local_size, ring_bytes, RING_COUNT);
}

/* Tickets start just below their wrap, which would otherwise take days to reach and to test. The
   lowest byte is 0, as in a descriptor that was never written. */
static const uint32_t TICKET_BEFORE_FIRST = -256;

static void open_channel(hccl_shm *shm, int other, int lane) {
    shm_channel *channel = channel_to(shm, other, lane);
    channel->ours = &shm->peers[shm->own].segment->mailboxes[lane * shm->count + other];
    channel->theirs = &shm->peers[other].segment->mailboxes[lane * shm->count + shm->own];
    channel->sends_announced = channel->sends_confirmed = channel->last_offer = TICKET_BEFORE_FIRST;
    channel->first_untaken = TICKET_BEFORE_FIRST + 1;
    channel->unexpected_end = &channel->unexpected;
    for (int entry = 0; entry < HCCL_QUEUE_DEPTH; entry++) {
        channel->taken[entry] = TICKET_BEFORE_FIRST;
        atomic_init(&channel->ours->acks[entry], TICKET_BEFORE_FIRST);
    }
}

bool hccl_attach_segments(hccl_fabric *fabric, int local_size, int own, char *const *segments,
                          const int *pids, size_t ring_bytes) {
    hccl_shm *shm = malloc(sizeof *shm);
    shm_peer *each = calloc(local_size, sizeof *each);
    shm_channel *channels = calloc(local_size * HCCL_MAX_LANES, sizeof *channels);
    if (!shm || !each || !channels) {
        free(shm);
        free(each);
        free(channels);
        return false;
    }
    *shm = (hccl_shm){.own = own,
                      .count = local_size,
                      .ring_bytes = ring_bytes,
                      .ring_span = (size_t)2 << (63 - __builtin_clzll(ring_bytes - 1)),
                      .peers = each,
                      .channels = channels};
    for (int i = 0; i < local_size; i++) {
        each[i] = (shm_peer){(shm_segment *)segments[i], pids[i]};
    }
    for (int ring = 0; ring < RING_COUNT; ring++) {
        shm->rings[ring].start = ring_start(local_size, ring_bytes, ring);
    }
    for (int i = 0; i < local_size * HCCL_MAX_LANES; i++) {
        open_channel(shm, i % local_size, i / local_size);
    }
    shm_fabric(fabric)->shm = shm;
    return true;
}

void detach_segments(hccl_fabric *fabric) {
    hccl_shm *shm = shm_fabric(fabric)->shm;
    shm_fabric(fabric)->shm = NULL;
    if (shm) {
        free(shm->channels);
        free(shm->peers);
        free(shm);
    }
}

bool hccl_read_process(int pid, void *destination, uintptr_t source, size_t bytes) {
    struct iovec here = {destination, bytes}, there = {(void *)source, bytes};
    return process_vm_readv(pid, &here, 1, &there, 1, 0) == (ssize_t)bytes;
}
