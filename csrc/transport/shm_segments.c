#include "shm_segments.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "engine.h"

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

size_t hccl_segment_bytes(int neighbours, size_t ring_bytes) {
    return ring_offset(&(hccl_shm){.count = neighbours, .ring_bytes = ring_bytes}, HCCL_MAX_LANES);
}

/* Tickets restart just below their wrap, which would otherwise take days to reach and to test. */
static const uint32_t TICKET_AFTER_RESET = -4 * HCCL_QUEUE_DEPTH;

static void open_channels(hccl_shm *shm, uint32_t ticket) {
    for (int lane = 0; lane < HCCL_MAX_LANES; lane++) {
        shm->rings[lane] = (shm_ring){0};
        for (int other = 0; other < shm->count; other++) {
            *channel_to(shm, other, lane) = (shm_channel){
                .ours = &shm->neighbours[shm->own].segment->mailboxes[lane * shm->count + other],
                .theirs = &shm->neighbours[other].segment->mailboxes[lane * shm->count + shm->own],
                .sends_posted = ticket,
                .sends_announced = ticket,
                .sends_confirmed = ticket,
                .receives_posted = ticket,
                .receives_seen = ticket,
            };
        }
    }
}

bool hccl_attach_segments(hccl_comm *comm, int neighbours, char *const *segments, const int *pids,
                          size_t ring_bytes, bool single_copy) {
    hccl_shm *shm = calloc(1, sizeof *shm);
    if (!shm) {
        return false;
    }
    shm->own = comm->peers[comm->settings.rank].neighbour;
    shm->count = neighbours;
    shm->ring_bytes = ring_bytes;
    shm->single_copy = single_copy;
    shm->neighbours = calloc(neighbours, sizeof *shm->neighbours);
    shm->channels = calloc(neighbours * HCCL_MAX_LANES, sizeof *shm->channels);
    if (!shm->neighbours || !shm->channels) {
        shm_free(shm);
        return false;
    }
    for (int i = 0; i < neighbours; i++) {
        shm->neighbours[i] = (shm_neighbour){(shm_segment *)segments[i], pids[i]};
    }
    open_channels(shm, 0);
    comm->shm = shm;
    return true;
}

static bool make_room_for_region(hccl_shm *shm, int region) {
    while (shm->region_count <= region) {
        shm_region *grown = realloc(shm->regions, (shm->region_count + 1) * sizeof *grown);
        if (!grown) {
            return false;
        }
        shm->regions = grown;
        grown[shm->region_count] = (shm_region){calloc(shm->count, sizeof(char *)), 0};
        if (!grown[shm->region_count].bases) {
            return false;
        }
        shm->region_count++;
    }
    return true;
}

bool hccl_set_region(hccl_comm *comm, int region, char *const *bases, size_t own_bytes) {
    hccl_shm *shm = comm->shm;
    engine_lock();
    bool has_room = make_room_for_region(shm, region);
    if (has_room) {
        memcpy(shm->regions[region].bases, bases, shm->count * sizeof *bases);
        shm->regions[region].own_bytes = own_bytes;
    }
    engine_unlock();
    return has_room;
}

bool hccl_read_process(int pid, void *destination, uintptr_t source, size_t bytes) {
    struct iovec here = {destination, bytes}, there = {(void *)source, bytes};
    return process_vm_readv(pid, &here, 1, &there, 1, 0) == (ssize_t)bytes;
}

void shm_reset(hccl_shm *shm) {
    shm_segment *segment = shm->neighbours[shm->own].segment;
    for (int box = 0; box < HCCL_MAX_LANES * shm->count; box++) {
        for (int entry = 0; entry < HCCL_QUEUE_DEPTH; entry++) {
            segment->mailboxes[box].notices[entry].ticket = TICKET_AFTER_RESET;
            segment->mailboxes[box].receipts[entry] = TICKET_AFTER_RESET;
        }
    }
    atomic_store(&segment->withdrawn, false);
    open_channels(shm, TICKET_AFTER_RESET);
}

void shm_withdraw(hccl_shm *shm) {
    atomic_store(&shm->neighbours[shm->own].segment->withdrawn, true);
}

void shm_free(hccl_shm *shm) {
    for (int i = 0; i < shm->region_count; i++) {
        free(shm->regions[i].bases);
    }
    free(shm->regions);
    free(shm->channels);
    free(shm->neighbours);
    free(shm);
}
