/* The record of a communicator's calls, whose hash travels with every message. */
#pragma once

#include "runtime.h"

/* Combined by XOR over all ranks and communicators, `calls` is 0 if the ranks made the same calls.
   That means nothing unless `doubt` is 0 too. */
typedef struct {
    uint64_t calls, doubt;
} hccl_tally;

/* Adds a communicator on which this rank makes no more calls. */
void journal_tally(const hccl_comm *comm, hccl_tally *tally);

/* Enters the call that starts now. Returns NULL without memory. */
const hccl_record *journal_enter(hccl_comm *comm, const hccl_arguments *arguments);

static inline int journal_collective(const hccl_comm *comm, uint64_t call) {
    return comm->journal.records[call % HCCL_JOURNAL_LENGTH].signature.collective;
}

/* The input and then the output lengths of a recent call with counts per rank, or NULL. */
const int64_t *journal_lengths(const hccl_comm *comm, uint64_t call);

/* Whether journal_stamp can still answer for this recorded call. */
bool journal_has_stamps(const hccl_comm *comm, uint64_t call);

uint64_t journal_pair_hash(const hccl_comm *comm, uint64_t call, int peer, bool sending);

/* What a message of that call to or from `peer` carries. */
static inline uint32_t journal_stamp(const hccl_comm *comm, uint64_t call, int peer, bool sending) {
    const hccl_record *record = &comm->journal.records[call % HCCL_JOURNAL_LENGTH];
    return has_pair_counts(record->signature.collective)
               ? journal_pair_hash(comm, call, peer, sending)
               : record->hash;
}
