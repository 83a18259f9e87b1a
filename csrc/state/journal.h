/* The record of a communicator's calls, whose hash travels with every message. */
#pragma once

#include "state/comm.h"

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
size_t journal_bytes(const hccl_journal *journal);

/* Enters the call that starts now. Returns false without memory. */
bool journal_enter(hccl_comm *comm, const hccl_call *call);

/* The hash of a call that follows one with `hash`, but for its lengths for each rank. */
uint64_t journal_next_hash(const hccl_comm *comm, uint64_t hash, const hccl_arguments *arguments);

static inline uint64_t journal_last_hash(const hccl_comm *comm) {
    return comm->journal.records[comm->journal.started % HCCL_JOURNAL_LENGTH].hash;
}

/* That of a recent call with counts per rank, or NULL. */
const length_table *journal_lengths(const hccl_comm *comm, uint64_t call);

static inline length_table *running_table(const hccl_comm *comm) {
    return comm->length_tables[comm->journal.started % HCCL_LENGTH_TABLES];
}

/* For a running call that allows spare room: the lengths of its output's blocks. Each is the room
   that the caller has offered until its sender has told the length. */
const int64_t *journal_output_lengths(const hccl_comm *comm);
/* Notes what `peer` has told, and cuts the block to it. Returns false if it does not fit. */
bool journal_fit_block(hccl_comm *comm, int peer, int block, int64_t length, bool is_valid);

static inline uint8_t checked_type(const hccl_comm *comm, uint8_t dtype) {
    return comm->settings.checks_signatures ? dtype : HCCL_PACKED;
}

/* The type that a message with data carries in the running call, or that it is expected with. */
static inline uint8_t journal_message_type(const hccl_comm *comm, bool sending) {
    const hccl_signature *signature =
        &comm->journal.records[comm->journal.started % HCCL_JOURNAL_LENGTH].signature;
    bool is_outputs = !sending && has_pair_counts(signature->collective);
    uint8_t dtype = is_outputs ? signature->output_dtype : signature->dtype;
    return checked_type(comm, dtype) | (sending ? comm->orders : 0);
}

/* What the plan's message of that index carries in the running call. */
static inline uint32_t journal_message_hash(const hccl_comm *comm, const hccl_message *message,
                                            int index, bool sending) {
    uint64_t call = comm->journal.started;
    const hccl_record *record = &comm->journal.records[call % HCCL_JOURNAL_LENGTH];
    int collective = record->signature.collective;
    if (!has_pair_counts(collective) || allows_spare_room(collective) ||
        !comm->settings.checks_signatures) {
        return record->hash;
    }
    const length_table *table = running_table(comm);
    bool by_message = is_neighborhood(collective);
    int64_t bytes = by_message ? table->rows[table->length + index]
                               : table->rows[(sending ? 0 : table->length) + message->peer];
    return bytes ? mix(record->hash + (by_message ? message->ordinal : 0), bytes) : record->hash;
}
