/* Whether a message costs less as two copies through a ring or as one by the kernel. That depends
   on the processor, on the two cores and on what the program did with the data, so both ends keep
   timing their copies. The receiver publishes its times, and the sender chooses. */
#include "transport/shm/messages.h"

/* In each period a few messages in a row take the way that is losing: the first finds it cold. */
enum { FIRST_PERIODS = 128, PERIOD = 512, TRIAL_START = 4, TRIAL_END = 8 };
/* After the trial only some are timed, since the clock makes a copy wait for its end. It is odd, so
   that each of a call's messages gets its turn. */
enum { MESSAGES_BETWEEN_SAMPLES = 7 };

/* In percent of the ring's time. The kernel must win clearly, since its sender has to wait for the
   reader. The gap keeps a close race from changing hands all the time. */
enum { KERNEL_WINS_BELOW = 90, KERNEL_LOSES_ABOVE = 105 };

static int bucket_of_size(const hccl_transfer *transfer) {
    int doublings = 63 - __builtin_clzll(transfer->bytes / LONGEST_UNRACED);
    return smaller(doublings, RACED_SIZES - 1);
}

static void judge(shm_channel *channel, int bucket) {
    const shm_reading_times *reader = &channel->theirs->reading_times[bucket];
    int64_t from_ring = atomic_load_explicit(&reader->from_ring, memory_order_relaxed);
    int64_t by_kernel = atomic_load_explicit(&reader->by_kernel, memory_order_relaxed);
    if (!from_ring || !by_kernel) {
        return;
    }
    int64_t through_ring = channel->races[bucket].staging_ns_per_mib + from_ring;
    _Atomic uint8_t *winner = &channel->ours->winners[bucket];
    int limit = *winner == SHM_SINGLE_COPY ? KERNEL_LOSES_ABOVE : KERNEL_WINS_BELOW;
    shm_protocol found = 100 * by_kernel < limit * through_ring ? SHM_SINGLE_COPY : SHM_STAGED;
    if (*winner != found) {
        *winner = found;
    }
}

/* Two ranks that differ leave one of them with both a staging and a kernel's copy to make. So the
   higher one follows the lower one, if that sends such messages too. */
bool shm_race_picks_kernel(const hccl_lane *lane, hccl_transfer *transfer) {
    shm_channel *channel = channel_of(lane, transfer);
    int bucket = bucket_of_size(transfer);
    unsigned number = channel->races[bucket].messages++;
    unsigned turn = number % (number < PERIOD ? FIRST_PERIODS : PERIOD);
    shm_transfer(transfer)->is_timed = turn < TRIAL_END || turn % MESSAGES_BETWEEN_SAMPLES == 0;
    bool is_higher = shm_of(lane->comm)->own > local_rank_of(lane, transfer);
    const shm_mailbox *leader =
        is_higher && channel->theirs->winners[bucket] ? channel->theirs : channel->ours;
    if (leader == channel->ours && turn % MESSAGES_BETWEEN_SAMPLES == 1) {
        judge(channel, bucket);
    }
    bool kernel_leads = leader->winners[bucket] == SHM_SINGLE_COPY;
    bool is_trial = TRIAL_START <= turn && turn < TRIAL_END;
    return is_trial ? !kernel_leads : kernel_leads;
}

void shm_time_copy(shm_channel *channel, const hccl_transfer *transfer, int64_t began_ns) {
    int bucket = bucket_of_size(transfer);
    if (transfer->sending) {
        int64_t *time = &channel->races[bucket].staging_ns_per_mib;
        *time = updated_ns_per_mib(*time, began_ns, transfer->bytes);
        return;
    }
    shm_reading_times *times = &channel->ours->reading_times[bucket];
    _Atomic int64_t *time =
        shm_transfer(transfer)->protocol == SHM_SINGLE_COPY ? &times->by_kernel : &times->from_ring;
    int64_t before = atomic_load_explicit(time, memory_order_relaxed);
    atomic_store_explicit(time, updated_ns_per_mib(before, began_ns, transfer->bytes),
                          memory_order_relaxed);
}
