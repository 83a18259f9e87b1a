/* Drives the shared-memory transport between two ranks that live in this one process, with a list
   in the place of MPI. Its argument names the test. */
#include <stdio.h>
#include <stdlib.h>

#include "mpi/outbox.h"
#include "transport/over_mpi/contexts.h"
#include "transport/shm/messages.h"

#define CHECK(condition)                                          \
    if (!(condition)) {                                           \
        printf("line %d: %s is false\n", __LINE__, #condition);   \
        exit(1);                                                  \
    }

enum { SENDER, RECEIVER, RING_BYTES = 96 << 10, STREAMS = 6, LONGEST = 40 << 10 };

static hccl_fabric fabrics[2];
static hccl_comm comms[2][STREAMS];
static hccl_shm *sender;
static shm_channel *outgoing, *incoming;

/* ---- Stand-ins ---- */

static void *in_mpi[2 * SURE_LEAD];
static int sent_by_mpi, taken_from_mpi;

bool outbox_send(hccl_handle comm, int peer, int tag, const void *message, size_t bytes,
                 bool synchronous, const void *owner) {
    in_mpi[sent_by_mpi++] = memcpy(malloc(bytes), message, bytes);
    return true;
}

int mpi_take(int peer, int tag, hccl_handle comm, void **data, hccl_handle *request) {
    *data = taken_from_mpi < sent_by_mpi ? in_mpi[taken_from_mpi++] : NULL;
    return 0;
}

static bool stay_pending(hccl_lane *lane, hccl_transfer *transfer) { return false; }
const hccl_transport p2p_transport = {.start = stay_pending};

void copy_for_another_core(char *to, const char *from, size_t bytes) { memcpy(to, from, bytes); }
void copy_many_bytes(char *to, const char *from, size_t bytes) { memcpy(to, from, bytes); }

/* ---- One message ---- */

static void set_up(void) {
    static const hccl_peer peers[] = {{0, 0, false}, {1, 1, false}};
    size_t bytes = hccl_segment_bytes(2, RING_BYTES);
    char *segments[2];
    for (int rank = 0; rank < 2; rank++) {
        segments[rank] = memset(aligned_alloc(HCCL_ALIGNMENT, bytes), 0, bytes);
    }
    for (int rank = 0; rank < 2; rank++) {
        CHECK(hccl_attach_segments(&fabrics[rank], 2, rank, segments, (int[2]){0}, RING_BYTES));
        for (int key = 0; key < STREAMS; key++) {
            hccl_comm *comm = comms[rank][key].owner = &comms[rank][key];
            comm->settings = (hccl_comm_settings){rank, 2, &fabrics[rank], peers};
            comm->journal.key = key;
        }
    }
    sender = shm_of(comms[SENDER]);
    outgoing = channel_to(sender, RECEIVER, 0);
    incoming = channel_to(shm_of(comms[RECEIVER]), SENDER, 0);
    engine_lock();
}

static shm_protocol last_protocol;
static const shm_ring *last_ring;

/* Tries once to send or receive. Both hash and data follow from `number`. */
static bool transfer(int rank, int key, int number, int bytes) {
    static char data[LONGEST];
    for (int i = 0; i < bytes; i++) {
        data[i] = rank == SENDER ? number + 7 * i : 0;
    }
    hccl_blocks blocks = {.base = data, .length = bytes};
    hccl_message message = {.peer = !rank, .place_count = 1};
    hccl_run run = {
        .plan = &(hccl_plan){.link = HCCL_SHARED_MEMORY, .parts = 1},
        .arguments = &(hccl_arguments){.longest_block = bytes},
        .places = &(hccl_place){rank == SENDER ? HCCL_INPUT : HCCL_OUTPUT},
        .input = blocks,
        .output = blocks,
    };
    hccl_transfer it = {.message = &message, .state = TRANSFER_PENDING, .sending = rank == SENDER,
                        .contiguous = true, .call_hash = number, .address = data, .bytes = bytes};
    hccl_lane lane = {.comm = &comms[rank][key], .run = &run, .window = bytes, .piece = bytes,
                      .round = &(hccl_round){0}, .blocks = {&run.input, &run.output},
                      .transfers = &it};
    shm_post(&lane, &it);
    if (rank == SENDER) {
        bool started = shm_start_send(&lane, &it);
        last_protocol = shm_transfer(&it)->protocol;
        last_ring = shm_lane(&lane)->ring;
        return started;
    }
    while (it.state == TRANSFER_PENDING && shm_start_receive(&lane, &it)) {
    }
    for (int i = 0; it.state == TRANSFER_DONE && i < bytes; i++) {
        CHECK(data[i] == (char)(number + 7 * i));
    }
    return it.state == TRANSFER_DONE;
}

/* With `is_impatient` it has been blocked for long, and else it has just come. */
static bool try_send(int key, int number, int bytes, bool is_impatient) {
    outgoing->blocked_since = is_impatient ? 1 : now_ns() + 1000 * SECOND;
    return transfer(SENDER, key, number, bytes);
}

static bool send(int key, int number, int bytes) { return try_send(key, number, bytes, false); }

static bool receive(int key, int number, int bytes) {
    return transfer(RECEIVER, key, number, bytes);
}

/* ---- The tests ---- */

static int mixed_size(int number) { return number * 7919 % (number % 5 ? 100 : LONGEST); }

/* The sender always goes as far as it can, so nothing unread may be overwritten. */
static void tickets_and_rings_wrap_around(void) {
    for (int sent = 0, received = 0; received < 3000; received++) {
        while (send(0, sent, mixed_size(sent))) {
            CHECK(last_protocol <= SHM_STAGED);
            sent++;
        }
        CHECK(receive(0, received, mixed_size(received)));
    }
    CHECK(outgoing->sends_announced < 4000); /* It began just below 2^32. */
    CHECK(sender->rings[0].head > 10 * RING_BYTES);
}

static void fill_queue(int key) {
    for (int number = 0; number < HCCL_QUEUE_DEPTH; number++) {
        CHECK(send(key, number, 8));
    }
}

static void a_full_queue_holds_its_sender_back(void) {
    CHECK(!receive(0, 0, 8));
    fill_queue(0);
    CHECK(!send(0, HCCL_QUEUE_DEPTH, 8) && outgoing->ours->blocked_streams);
    CHECK(receive(0, 0, 8));
    CHECK(send(0, HCCL_QUEUE_DEPTH, 8) && !outgoing->ours->blocked_streams);
    CHECK(!send(0, HCCL_QUEUE_DEPTH + 1, 8));
}

static void a_sender_waits_for_room_that_it_holds_itself(void) {
    CHECK(send(0, 0, LONGEST) && send(0, 1, LONGEST) && !send(0, 2, LONGEST));
    CHECK(receive(0, 0, LONGEST));
    CHECK(send(0, 2, LONGEST) && last_ring == sender->rings);
}

static void room_that_others_hold_is_never_waited_for(void) {
    for (int key = 0; key < RING_COUNT; key++) {
        CHECK(send(key, 0, LONGEST) && send(key, 1, LONGEST) && last_ring == &sender->rings[key]);
    }
    CHECK(send(RING_COUNT, 0, LONGEST) && last_protocol == SHM_BY_MPI);
    CHECK(receive(2, 0, LONGEST));
    CHECK(send(RING_COUNT + 1, 0, LONGEST) && last_ring == &sender->rings[2]);
}

static void acks_may_come_out_of_order(void) {
    CHECK(send(0, 0, LONGEST) && send(1, 0, LONGEST) && receive(1, 0, LONGEST));
    uint64_t position, other = room_owner(stream_of(1, 0), 0);
    CHECK(shm_reserve(sender, sender->rings, LONGEST, other, &position) == ROOM_HELD_BY_OTHERS);
    CHECK(outgoing->sends_announced - outgoing->sends_confirmed == 2);
    CHECK(receive(0, 0, LONGEST));
    CHECK(shm_reserve(sender, sender->rings, RING_BYTES, other, &position) == ROOM_FREE);
    CHECK(outgoing->sends_announced == outgoing->sends_confirmed);
}

static void unexpected_messages_make_way(void) {
    fill_queue(0);
    CHECK(!send(1, 0, 100) && !receive(1, 0, 100));
    CHECK(incoming->unexpected_count == HCCL_QUEUE_DEPTH);
    CHECK(send(1, 0, 100) && send(0, HCCL_QUEUE_DEPTH, 8) && receive(1, 0, 100));
    for (int number = 0; number <= HCCL_QUEUE_DEPTH; number++) {
        CHECK(receive(0, number, 8));
    }
    CHECK(!incoming->unexpected && !incoming->unexpected_count);
}

static void a_message_of_another_call_stays_until_it_is_discarded(void) {
    CHECK(send(0, 1, 8) && send(1, 0, 8) && !receive(0, 2, 8) && !receive(0, 1, 9));
    shm_discard(&comms[RECEIVER][0]);
    CHECK(!receive(0, 1, 8) && receive(1, 0, 8));
    CHECK(!shm_awaits_ack(&comms[SENDER][0], RECEIVER));
}

static void overflows_keep_their_order(void) {
    int sent = 0, received = 0;
    while (try_send(sent % 2, sent, 2000, true)) {
        sent++;
    }
    CHECK(sent_by_mpi == SURE_LEAD && sent > SURE_LEAD);
    for (; received < 100; received++) {
        CHECK(receive(received % 2, received, 2000));
    }
    CHECK(!send(sent % 2, sent, 2000)); /* The queue has room, but would overtake. */
    for (int key = 1; key >= 0; key--) {
        for (int number = received + key; number < sent; number += 2) {
            CHECK(receive(key, number, 2000));
        }
    }
    CHECK(send(0, sent, 2000) && last_protocol == SHM_STAGED && receive(0, sent, 2000));
}

/* Those of context 0 are for other traffic. */
static void contexts_have_tags_of_their_own(void) {
    for (int bits = 15; bits <= 31; bits += 4) {
        hccl_fabric fabric = {.tag_bits = bits};
        int count = 1 << smaller(22, bits - 6), last = traffic_tag(count - 1, HCCL_BATCH_DOWNWARD);
        for (int context = 1; context < count; context++) {
            CHECK(call_tag(&fabric, context, 0, 0) > last);
            last = call_tag(&fabric, context, UINT32_MAX, HCCL_MAX_LANES - 1);
        }
        CHECK(last > 0 && last < INT64_C(1) << bits);
    }
}

/* ---- Unsliced blocks ---- */

enum { STEPS = 3, BLOCK = LONGEST + STEPS * LONGEST_STEP };
static char blocks[2][BLOCK];

typedef struct {
    hccl_run run;
    hccl_transfer transfer;
    hccl_message message;
    int64_t moved;
} first_slice;

/* Posts a rank's end of a block that lies in registered memory. */
static hccl_lane *post_block(first_slice *it, int rank, int key) {
    static const hccl_plan plan = {.link = HCCL_SHARED_MEMORY, .parts = 1};
    static const hccl_arguments arguments = {.longest_block = BLOCK};
    static const hccl_place places[] = {{HCCL_INPUT}, {HCCL_OUTPUT}};
    static const hccl_round rounds[] = {{.send_count = 1}, {.receive_count = 1}};
    hccl_blocks own = {.base = blocks[rank], .length = BLOCK};
    CHECK(hccl_set_region(&comms[rank][key], 0, (char *[]){blocks[0], blocks[1]}, BLOCK));
    *it = (first_slice){
        .run = {.plan = &plan, .arguments = &arguments, .places = places + rank, .input = own,
                .output = own, .messages = &it->message, .lends_blocks = true,
                .moved_whole = &it->moved},
        .transfer = {.message = &it->message, .state = TRANSFER_PENDING, .sending = rank == SENDER,
                     .contiguous = true, .address = own.base, .bytes = LONGEST},
        .message = {.peer = !rank, .place_count = 1}};
    hccl_lane *lane = it->run.lanes;
    *lane = (hccl_lane){.comm = &comms[rank][key], .run = &it->run, .window = LONGEST,
                        .piece = LONGEST, .round = rounds + rank,
                        .blocks = {&it->run.input, &it->run.output}, .transfers = &it->transfer};
    shm_post(lane, &it->transfer);
    CHECK(shm_transport.start(lane, &it->transfer));
    return lane;
}

static void each_step_of_a_reader_is_progress_for_its_sender(void) {
    first_slice sent, received;
    memset(blocks[SENDER], 1, BLOCK);
    hccl_lane *from = post_block(&sent, SENDER, 0), *to = post_block(&received, RECEIVER, 0);
    for (unsigned step = 1; step <= STEPS; step++) {
        CHECK(!shm_test_send(from, from->transfers) && from->comm->journal.progress == step - 1);
        CHECK(shm_start_receive(to, to->transfers));
    }
    CHECK(shm_test_send(from, from->transfers) && sent.moved);
    CHECK(to->transfers->state == TRANSFER_DONE && !memcmp(blocks[0], blocks[1], BLOCK));
}

static void a_withdrawn_offer_is_the_last_until_its_reader_has_stopped(void) {
    first_slice sent, received, other;
    memset(blocks[SENDER], 1, BLOCK);
    hccl_lane *from = post_block(&sent, SENDER, 0), *to = post_block(&received, RECEIVER, 0);
    shm_withdraw(from);
    CHECK(!has_open_offer(post_block(&other, SENDER, 1)->transfers));
    CHECK(shm_start_receive(to, to->transfers) && to->phase == LANE_CORRUPTED);
    CHECK(!blocks[RECEIVER][LONGEST]);
    CHECK(has_open_offer(post_block(&other, SENDER, 2)->transfers));
}

#define TEST(name)                 \
    if (!strcmp(argv[1], #name)) { \
        set_up();                  \
        name();                    \
        return 0;                  \
    }

int main(int argc, char **argv) {
    TEST(tickets_and_rings_wrap_around)
    TEST(a_full_queue_holds_its_sender_back)
    TEST(a_sender_waits_for_room_that_it_holds_itself)
    TEST(room_that_others_hold_is_never_waited_for)
    TEST(acks_may_come_out_of_order)
    TEST(unexpected_messages_make_way)
    TEST(a_message_of_another_call_stays_until_it_is_discarded)
    TEST(overflows_keep_their_order)
    TEST(each_step_of_a_reader_is_progress_for_its_sender)
    TEST(a_withdrawn_offer_is_the_last_until_its_reader_has_stopped)
    TEST(contexts_have_tags_of_their_own)
    return 2;
}
