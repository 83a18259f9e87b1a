/* The record of a communicator's calls, whose hash travels with every message. */
#pragma once

#include "state/comm.h"

/* Counts per rank take much room, so they are kept for fewer calls than the journal holds. */
enum { LENGTH_TABLES = 128 };

/* The two rows that `hccl_answer` describes. */
typedef struct length_table {
    int length, room;
    int64_t rows[];
} length_table;

/* Adds a communicator on which this rank makes no more calls. */
void journal_add_to_checksum(const hccl_comm *comm, hccl_checksum *checksum);

void journal_start(hccl_comm *comm, uint64_t key);
void journal_free_tables(hccl_comm *comm);
/* Leaves out the records that were never written. */
void journal_copy(hccl_journal *to, const hccl_journal *from);

/* Enters the call that starts now. Returns false without memory. */
bool journal_enter(hccl_comm *comm, const hccl_call *call);

static inline int journal_collective(const hccl_comm *comm, uint64_t call) {
    return comm->journal.records[call % HCCL_JOURNAL_LENGTH].signature.collective;
}

/* That of a recent call with counts per rank, or NULL. */
const length_table *journal_lengths(const hccl_comm *comm, uint64_t call);

/* What a message carries in a call where only its two ends know its block's length. */
uint32_t journal_pair_hash(const hccl_comm *comm, uint64_t call, int64_t bytes, int ordinal);

/* The type that a message with data carries in the running call, or that it is expected with. */
static inline uint8_t journal_message_type(const hccl_comm *comm, bool sending) {
    const hccl_signature *signature =
        &comm->journal.records[comm->journal.started % HCCL_JOURNAL_LENGTH].signature;
    return !comm->settings.checks_signatures                    ? HCCL_PACKED
           : !sending && has_pair_counts(signature->collective) ? signature->output_dtype
                                                                : signature->dtype;
}

/* What the plan's message of that index carries in the running call. */
static inline uint32_t journal_message_hash(const hccl_comm *comm, const hccl_message *message,
                                            int index, bool sending) {
    uint64_t call = comm->journal.started;
    const hccl_record *record = &comm->journal.records[call % HCCL_JOURNAL_LENGTH];
    if (!has_pair_counts(record->signature.collective)) {
        return record->hash;
    }
    const length_table *table = comm->length_tables[call % LENGTH_TABLES];
    if (is_neighborhood(record->signature.collective)) {
        int64_t bytes = table->rows[table->length + index];
        return journal_pair_hash(comm, call, bytes, message->ordinal);
    }
    int64_t bytes = table->rows[(sending ? 0 : table->length) + message->peer];
    return journal_pair_hash(comm, call, bytes, 0);
}
