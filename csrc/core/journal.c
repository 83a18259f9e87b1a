#include "journal.h"

#include <stdlib.h>

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return hash ^ hash >> 32;
}

static uint64_t mix_signature(uint64_t hash, hccl_signature signature) {
    /* No data has no type, and the types of pairs are compared pair by pair. */
    bool typed = signature.count > 0 && !has_pair_counts(signature.collective);
    uint64_t kind = (uint64_t)signature.root << 24 | signature.collective << 16 |
                    signature.op << 8 | (typed ? signature.dtype : 0);
    return mix(mix(hash, kind), signature.count);
}

static const int64_t *keep_lengths(hccl_comm *comm, uint64_t call,
                                   const hccl_arguments *arguments) {
    int size = comm->settings.size;
    size_t slot = call % LENGTH_TABLES;
    if (!comm->length_tables[slot]) {
        comm->length_tables[slot] = malloc(2 * size * sizeof(int64_t));
    }
    int64_t *table = comm->length_tables[slot];
    for (int block = 0; table && block < size; block++) {
        table[block] = block_length(&arguments->input, block);
        table[size + block] = block_length(&arguments->output, block);
    }
    return table;
}

const hccl_record *journal_enter(hccl_comm *comm, const hccl_arguments *arguments) {
    hccl_journal *journal = &comm->journal;
    hccl_signature signature = arguments->signature;
    uint64_t call = journal->started + 1;
    size_t slot = call % HCCL_JOURNAL_LENGTH;
    const int64_t *lengths = NULL;
    if (has_lengths(signature.collective) && !(lengths = keep_lengths(comm, call, arguments))) {
        return NULL;
    }
    uint64_t hash = journal->records[journal->started % HCCL_JOURNAL_LENGTH].hash + 1;
    if (comm->settings.checks_signatures) {
        hash = mix_signature(hash, signature);
        for (int i = 0; has_shared_counts(signature.collective) && i < comm->settings.size; i++) {
            hash = mix(hash, lengths[i]);
        }
    }
    journal->started = call;
    journal->records[slot] = (hccl_record){hash, signature};
    return &journal->records[slot];
}

void journal_tally(const hccl_comm *comm, hccl_tally *tally) {
    const hccl_comm_settings *settings = &comm->settings;
    uint64_t hash = comm->journal.records[comm->journal.started % HCCL_JOURNAL_LENGTH].hash;
    if (comm->status.state == HCCL_FAILED || comm->first_call) {
        tally->doubt ^= mix(comm->journal.key, settings->rank);
    } else if (settings->checks_signatures) {
        /* Each term cancels one of a neighbour's in the ring. */
        tally->calls ^=
            mix(hash, settings->rank) ^ mix(hash, (settings->rank + 1) % settings->size);
    }
}

const int64_t *journal_lengths(const hccl_comm *comm, uint64_t call) {
    bool kept = call > 0 && comm->journal.started - call < LENGTH_TABLES;
    return kept && has_lengths(journal_collective(comm, call))
               ? comm->length_tables[call % LENGTH_TABLES]
               : NULL;
}

bool journal_has_stamps(const hccl_comm *comm, uint64_t call) {
    return !has_pair_counts(journal_collective(comm, call)) || journal_lengths(comm, call);
}

uint64_t journal_pair_hash(const hccl_comm *comm, uint64_t call, int peer, bool sending) {
    const hccl_record *record = &comm->journal.records[call % HCCL_JOURNAL_LENGTH];
    const int64_t *lengths = journal_lengths(comm, call);
    int64_t bytes = lengths[sending ? peer : comm->settings.size + peer];
    if (!comm->settings.checks_signatures || !bytes) {
        return record->hash;
    }
    uint8_t dtype = sending ? record->signature.dtype : record->signature.output_dtype;
    return mix(record->hash, (uint64_t)bytes << 8 | dtype);
}
