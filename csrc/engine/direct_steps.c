#include "engine/direct_steps.h"

#include "kernels/common.h"
#include "plan/plan.h"

/* ---- The collectives ---- */

typedef enum {
    NOT_DIRECT,
    COPY_FROM_ROOT,
    COPY_FROM_ALL,
    FOLD_ALL,       /* Into this rank's block. */
    FOLD_PREFIX,    /* Of the ranks up to this one. */
    FOLD_IN_SHARES, /* Each rank folds a share, and the shares are then copied. */
} collection;

typedef struct {
    collection collects;
    bool has_block_for_each; /* In its input. Each block then has a slot in the buffer. */
    bool only_root_collects;
} direct_form;

static const direct_form FORMS[HCCL_COLLECTIVE_COUNT] = {
    [HCCL_ALLREDUCE] = {FOLD_IN_SHARES, false, false},
    [HCCL_REDUCE] = {FOLD_IN_SHARES, .only_root_collects = true},
    [HCCL_BCAST] = {COPY_FROM_ROOT, false, false},
    [HCCL_SCATTER] = {COPY_FROM_ROOT, .has_block_for_each = true},
    [HCCL_SCATTERV] = {COPY_FROM_ROOT, .has_block_for_each = true},
    [HCCL_GATHER] = {COPY_FROM_ALL, .only_root_collects = true},
    [HCCL_GATHERV] = {COPY_FROM_ALL, .only_root_collects = true},
    [HCCL_ALLGATHER] = {COPY_FROM_ALL, false, false},
    [HCCL_ALLGATHERV] = {COPY_FROM_ALL, false, false},
    [HCCL_REDUCE_SCATTER_BLOCK] = {FOLD_ALL, .has_block_for_each = true},
    [HCCL_REDUCE_SCATTER] = {FOLD_ALL, .has_block_for_each = true},
    [HCCL_ALLTOALL] = {COPY_FROM_ALL, .has_block_for_each = true},
    [HCCL_ALLTOALLV] = {COPY_FROM_ALL, .has_block_for_each = true},
    [HCCL_SCAN] = {FOLD_PREFIX, false, false},
    [HCCL_EXSCAN] = {FOLD_PREFIX, false, false},
};

static const direct_form *form_of(const direct_slice *slice) {
    return &FORMS[slice->arguments->signature.collective];
}

bool has_direct_steps(hccl_signature signature) {
    int op = signature.op, dtype = signature.dtype;
    bool has_kernel = finds_location(op) ? dtype == HCCL_INT32 || dtype == HCCL_FLOAT32
                                         : op < HCCL_OP_COUNT && dtype < HCCL_LONGDOUBLE;
    return FORMS[signature.collective].collects && (op == HCCL_NO_OP || has_kernel);
}

bool combines_slices(hccl_collective collective) {
    return FORMS[collective].collects == FOLD_IN_SHARES;
}

/* A prefix needs a slot of its own, since later ranks still read this one's input. */
int64_t direct_window(const direct_slice *slice, int64_t buffer_bytes) {
    const direct_form *form = form_of(slice);
    int slots = form->has_block_for_each ? slice->size : form->collects == FOLD_PREFIX ? 2 : 1;
    return buffer_bytes / slots & -HCCL_ALIGNMENT;
}

/* ---- Copies and folds ---- */

static uintptr_t slot_of(const direct_slice *slice, int rank, int slot) {
    return slice->buffers[rank] + slot * slice->window;
}

static uintptr_t address_in(const direct_slice *slice, const hccl_blocks *blocks, int block) {
    return (uintptr_t)blocks->base + block_offset(blocks, block) + slice->offset;
}

static int64_t bytes_in(const direct_slice *slice, const hccl_blocks *blocks, int block) {
    return smaller(slice->window, block_length(blocks, block) - slice->offset);
}

/* A block that has ended in an earlier slice has negative bytes. */
static bool copy(const direct_slice *slice, uintptr_t to, uintptr_t from, int64_t bytes) {
    device_rows row = {to, from, bytes, .count = 1};
    return bytes <= 0 || device_driver->copy(slice->own->device, &row, slice->own->stream);
}

/* Folds what the first `ranks` have at `source` in their buffers, to `result` in this rank's. */
static bool fold(const direct_slice *slice, hccl_signature signature, int ranks, int64_t source,
                 int64_t result, int64_t bytes) {
    fold_task task = {.result = slice->own->address + result,
                      .vector_count = (bytes + FOLD_VECTOR_BYTES - 1) / FOLD_VECTOR_BYTES,
                      .source_count = ranks,
                      .op = signature.op};
    for (int rank = 0; rank < ranks; rank++) {
        task.sources[rank] = slice->buffers[rank] + source;
    }
    const exported_buffer *own = slice->own;
    return bytes <= 0 ||
           device_driver->fold(own->device, own->kernels[signature.dtype], &task, own->stream);
}

/* ---- The steps ---- */

static bool publish_block(const direct_slice *slice, int block, int slot) {
    const hccl_blocks *input = &slice->arguments->input;
    return copy(slice, slot_of(slice, slice->rank, slot), address_in(slice, input, block),
                bytes_in(slice, input, block));
}

bool publish_slice(const direct_slice *slice) {
    const direct_form *form = form_of(slice);
    if (form->collects == COPY_FROM_ROOT && slice->rank != slice->arguments->signature.root) {
        return true;
    }
    if (!form->has_block_for_each) {
        return publish_block(slice, form->collects == COPY_FROM_ALL ? slice->rank : 0, 0);
    }
    bool succeeded = true;
    for (int block = 0; succeeded && block < slice->size; block++) {
        succeeded = publish_block(slice, block, block);
    }
    return succeeded;
}

/* Returns its bytes. */
static int64_t find_share(const direct_slice *slice, int rank, int64_t *start) {
    int64_t bytes = bytes_in(slice, &slice->arguments->input, 0);
    int64_t share = aligned((bytes + slice->size - 1) / slice->size);
    *start = rank * share;
    return smaller(share, bytes - *start);
}

bool combine_slice(const direct_slice *slice) {
    int64_t start, bytes = find_share(slice, slice->rank, &start);
    return fold(slice, slice->arguments->signature, slice->size, start, start, bytes);
}

static bool collect_share(const direct_slice *slice, int peer) {
    int64_t start, bytes = find_share(slice, peer, &start);
    return copy(slice, address_in(slice, &slice->arguments->output, 0) + start,
                slice->buffers[peer] + start, bytes);
}

static bool collect_block(const direct_slice *slice, int peer, int block) {
    const hccl_arguments *arguments = slice->arguments;
    uintptr_t to = address_in(slice, &arguments->output, block);
    bool is_in_place = peer == slice->rank && to == address_in(slice, &arguments->input, block);
    int slot = form_of(slice)->has_block_for_each ? slice->rank : 0;
    return is_in_place ||
           copy(slice, to, slot_of(slice, peer, slot), bytes_in(slice, &arguments->output, block));
}

static bool collect_from_peer(const direct_slice *slice, int peer) {
    return form_of(slice)->collects == FOLD_IN_SHARES ? collect_share(slice, peer)
                                                      : collect_block(slice, peer, peer);
}

/* In place, the result goes to the front, whose input this slice or an earlier one has published.
 */
static bool collect_own_total(const direct_slice *slice) {
    const hccl_arguments *arguments = slice->arguments;
    int rank = slice->rank;
    int64_t bytes = bytes_in(slice, &arguments->input, rank), slot = rank * slice->window;
    uintptr_t to = address_in(slice, &arguments->output, arguments->moves_to_front ? 0 : rank);
    return fold(slice, arguments->signature, slice->size, slot, slot, bytes) &&
           copy(slice, to, slot_of(slice, rank, rank), bytes);
}

static bool collect_prefix(const direct_slice *slice) {
    const hccl_arguments *arguments = slice->arguments;
    int ranks = slice->rank + (arguments->signature.collective == HCCL_SCAN);
    int64_t bytes = bytes_in(slice, &arguments->input, 0);
    uintptr_t to = address_in(slice, &arguments->output, 0);
    if (ranks <= 1) {
        return !ranks || copy(slice, to, slot_of(slice, 0, 0), bytes);
    }
    return fold(slice, arguments->signature, ranks, 0, slice->window, bytes) &&
           copy(slice, to, slot_of(slice, slice->rank, 1), bytes);
}

bool collect_slice(const direct_slice *slice) {
    const direct_form *form = form_of(slice);
    int root = slice->arguments->signature.root;
    if (form->only_root_collects && slice->rank != root) {
        return true;
    }
    switch (form->collects) {
    case COPY_FROM_ROOT:
        return collect_block(slice, root, form->has_block_for_each ? slice->rank : 0);
    case FOLD_ALL:
        return collect_own_total(slice);
    case FOLD_PREFIX:
        return collect_prefix(slice);
    default:
        break;
    }
    /* Each rank starts with another peer, so that they do not all read from one GPU. */
    bool succeeded = true;
    for (int i = 0; succeeded && i < slice->size; i++) {
        succeeded = collect_from_peer(slice, (slice->rank + i) % slice->size);
    }
    return succeeded;
}

/* ---- The proof ---- */

enum { PROOF_NUMBERS = 2048, PROOF_BYTES = PROOF_NUMBERS * sizeof(float) };

/* It is small enough for every sum to be exact. */
static float proof_number(uint64_t salt, int rank, int index) {
    return mix(mix(salt, rank), index) % 4096;
}

/* It also waits after a failure, since the host's end of the copy is about to go. */
static bool copy_and_wait(const direct_slice *slice, uintptr_t to, uintptr_t from) {
    bool was_queued = copy(slice, to, from, PROOF_BYTES);
    return device_driver->await_stream(slice->own->device, slice->own->stream) && was_queued;
}

bool publish_proof(const direct_slice *slice, uint64_t salt) {
    float numbers[PROOF_NUMBERS];
    for (int i = 0; i < PROOF_NUMBERS; i++) {
        numbers[i] = proof_number(salt, slice->rank, i);
    }
    return copy_and_wait(slice, slice->own->address, (uintptr_t)numbers);
}

bool check_proof(const direct_slice *slice, uint64_t salt) {
    float totals[PROOF_NUMBERS];
    hccl_signature sum = {.dtype = HCCL_FLOAT32, .op = HCCL_SUM};
    if (!fold(slice, sum, slice->size, 0, PROOF_BYTES, PROOF_BYTES) ||
        !copy_and_wait(slice, (uintptr_t)totals, slice->own->address + PROOF_BYTES)) {
        return false;
    }
    for (int i = 0; i < PROOF_NUMBERS; i++) {
        float expected = 0;
        for (int rank = 0; rank < slice->size; rank++) {
            expected += proof_number(salt, rank, i);
        }
        if (totals[i] != expected) {
            return fail_on_device("a known sum came out as %g, expected %g", totals[i], expected);
        }
    }
    return true;
}
