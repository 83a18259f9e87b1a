/* The transport between the ranks of one host. Each message is announced by a descriptor, in a
   queue that only its sender writes; `segments.h` has the protocols by which the data follows. */
#pragma once

#include "state/transport.h"

#define HCCL_QUEUE_DEPTH 64

/* memfd_create, which conda's Python and older C libraries lack. Returns -1 on failure. */
int hccl_create_memory_file(void);
/* Maps a whole file, shared. Returns NULL on failure. */
char *hccl_map(int file, size_t bytes, bool writable);
/* With `discard` the memory is released even though others still map it. */
void hccl_unmap(char *address, size_t bytes, bool discard);
/* Puts zeroed private memory in the place of a mapping. */
bool hccl_unshare(char *address, size_t bytes);
/* A segment starts with 8 bytes that are the caller's. */
size_t hccl_segment_bytes(int local_size, size_t ring_bytes);
/* No local peer may use the segments until all have attached them. */
bool hccl_attach_segments(hccl_fabric *fabric, int local_size, int own, char *const *segments,
                          const int *pids, size_t ring_bytes);
/* `bases` has each rank's array as mapped here; `own_bytes` of 0 stops lending ours. */
bool hccl_set_region(hccl_comm *comm, int region, char *const *bases, size_t own_bytes);
bool hccl_read_process(int pid, void *destination, uintptr_t source, size_t bytes);

/* ---- From here on for C only ---- */

extern const hccl_transport shm_transport;

bool shm_is_short(const hccl_call *call);
/* Takes a small call that the journal has entered as far as its peers allow, and moves the
   communicator's `short_round` and `short_stage` on. It looks for their messages up to `looks`
   times. Returns false if the slice loop must do the rest. */
bool shm_advance_short(hccl_comm *comm, const hccl_call *call, int looks);
/* Makes the first round's sends of a small call that has yet to begin, or returns false. Neither it
   nor the running call may have lengths for each rank. */
bool shm_send_ahead(hccl_comm *comm, const hccl_call *call, uint32_t call_hash);
