#include "state/journal.h"

#include <stdlib.h>
#include <string.h>

void journal_start(hccl_comm *comm, uint64_t key) {
    memset(&comm->journal, 0, offsetof(hccl_journal, records));
    comm->journal.key = key;
    comm->journal.records[0] = (hccl_record){.hash = key};
}

void journal_free_tables(hccl_comm *comm) {
    for (int i = 0; comm->length_tables && i < HCCL_LENGTH_TABLES; i++) {
        free(comm->length_tables[i]);
    }
    free(comm->length_tables);
    comm->length_tables = NULL;
}

size_t journal_bytes(const hccl_journal *journal) {
    size_t written = smaller(journal->started + 1, HCCL_JOURNAL_LENGTH);
    return offsetof(hccl_journal, records) + written * sizeof(hccl_record);
}

/* The type of data that only moves stays out of the hash, since MPI_PACKED meets any: messages
   carry it beside the hash. No data has no type. */
static uint64_t mix_signature(uint64_t hash, const hccl_arguments *arguments) {
    hccl_signature signature = arguments->signature;
    bool reduces = signature.op != HCCL_NO_OP && signature.count;
    uint64_t kind = (uint64_t)signature.root << 24 | signature.collective << 16 |
                    signature.op << 8 | (reduces ? signature.dtype : 0);
    int64_t bytes = has_pair_counts(signature.collective) ? 0 : arguments->longest_block;
    return mix(mix(hash, kind), bytes);
}

/* The kind of op picks the plan. */
uint64_t journal_next_hash(const hccl_comm *comm, uint64_t hash, const hccl_arguments *arguments) {
    return comm->settings.checks_signatures
               ? mix_signature(hash + 1, arguments) + hccl_kind_of_op(arguments)
               : hash + 1;
}

static length_table *blank_table(hccl_comm *comm, uint64_t call, int length) {
    comm->length_tables = comm->length_tables ?: calloc(HCCL_LENGTH_TABLES, sizeof(void *));
    if (!comm->length_tables) {
        return NULL;
    }
    length_table **table = &comm->length_tables[call % HCCL_LENGTH_TABLES];
    if (!*table || (*table)->room < length) {
        free(*table);
        if (!(*table = malloc(sizeof **table + 2 * length * sizeof(int64_t)))) {
            return NULL;
        }
        (*table)->room = length;
    }
    (*table)->length = length;
    return *table;
}

/* A neighbourhood collective has one round, and one block in each message. */
static void list_messages(length_table *table, const hccl_call *call) {
    for (int i = 0; i < table->length; i++) {
        const hccl_message *message = messages_of(call->plan) + i;
        bool sending = i >= rounds_of(call->plan)->receive_count;
        table->rows[i] = sending ? message->peer : ~message->peer;
        table->rows[table->length + i] =
            block_length(sending ? &call->arguments.input : &call->arguments.output,
                         places_in(call->plan)[message->first_place].block);
    }
}

static const int64_t *keep_lengths(hccl_comm *comm, uint64_t number, const hccl_call *call) {
    bool by_message = is_neighborhood(call->arguments.signature.collective);
    int length = by_message ? call->plan->message_count : comm->settings.size;
    length_table *table = blank_table(comm, number, length);
    if (!table) {
        return NULL;
    }
    if (by_message) {
        list_messages(table, call);
        size_t bytes = sizeof *table + length * sizeof *table->rows;
        if (!comm->edges && (comm->edges = malloc(bytes))) {
            memcpy(comm->edges, table, bytes);
        }
        return table->rows;
    }
    for (int block = 0; block < length; block++) {
        table->rows[block] = block_length(&call->arguments.input, block);
        table->rows[length + block] = block_length(&call->arguments.output, block);
    }
    hccl_signature signature = call->arguments.signature;
    if (allows_spare_room(signature.collective) && signature.root == comm->settings.rank) {
        int64_t *own_room = &table->rows[length + signature.root];
        *own_room = smaller(*own_room, table->rows[signature.root]);
    }
    return table->rows;
}

bool journal_enter(hccl_comm *comm, const hccl_call *call) {
    hccl_journal *journal = &comm->journal;
    hccl_signature signature = call->arguments.signature;
    uint64_t number = journal->started + 1;
    const int64_t *lengths = NULL;
    if (has_lengths(signature.collective) && !(lengths = keep_lengths(comm, number, call))) {
        return false;
    }
    uint64_t hash = journal_next_hash(comm, journal_last_hash(comm), &call->arguments);
    if (comm->settings.checks_signatures && has_shared_counts(signature.collective)) {
        for (int i = 0; i < comm->settings.size; i++) {
            hash = mix(hash, lengths[i]);
        }
    }
    journal->started = number;
    comm->orders = call->arguments.input_order;
    journal->records[number % HCCL_JOURNAL_LENGTH] = (hccl_record){hash, signature};
    return true;
}

void journal_add_to_checksum(const hccl_comm *comm, hccl_checksum *checksum) {
    const hccl_comm_settings *settings = &comm->settings;
    uint64_t hash = journal_last_hash(comm);
    if (comm->status.state == HCCL_FAILED || is_busy(comm)) {
        checksum->inconclusive ^= mix(comm->journal.key, settings->rank);
    } else if (settings->checks_signatures && comm->journal.started) {
        /* Each term cancels one of the next or the previous rank's. */
        checksum->calls ^=
            mix(hash, settings->rank) ^ mix(hash, (settings->rank + 1) % settings->size);
    }
}

const length_table *journal_lengths(const hccl_comm *comm, uint64_t call) {
    const hccl_signature *signature = &comm->journal.records[call % HCCL_JOURNAL_LENGTH].signature;
    bool kept = call > 0 && comm->journal.started - call < HCCL_LENGTH_TABLES &&
                comm->length_tables;
    return kept && has_lengths(signature->collective)
               ? comm->length_tables[call % HCCL_LENGTH_TABLES]
               : NULL;
}

const int64_t *journal_output_lengths(const hccl_comm *comm) {
    return running_table(comm)->rows + comm->settings.size;
}

bool journal_fit_block(hccl_comm *comm, int peer, int block, int64_t length, bool is_valid) {
    int64_t *rows = running_table(comm)->rows;
    int64_t *room = &rows[comm->settings.size + block];
    rows[peer] = ~length;
    if (!is_valid || length > *room) {
        return false;
    }
    *room = length;
    return true;
}
