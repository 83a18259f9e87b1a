#include "link_race.h"

/* All ranks count the same calls, so they try the same link at once. A link's time is the least of
   its trial, which leaves out late peers and cold caches. */
enum { CALLS_IN_A_TRIAL = 3, CALLS_IN_A_PERIOD = 128 };

static const hccl_link LINKS[] = {HCCL_SHARED_MEMORY, HCCL_SINGLE_COPY};

static hccl_link_race *race_of(const hccl_run *run) {
    uint32_t size = 63 - __builtin_clzll(run->arguments->longest_block | 1);
    uint32_t kind = 2 * size + (run->arguments->signature.collective == HCCL_ALLTOALL);
    hccl_link_race *race = &run->comm->link_races[kind % LINK_RACES];
    if (race->kind != kind) {
        *race = (hccl_link_race){.kind = kind};
    }
    return race;
}

void begin_link_trial(hccl_run *run) {
    const hccl_link_race *race = race_of(run);
    uint32_t trial = race->calls / CALLS_IN_A_TRIAL;
    run->link = LINKS[trial < 2 ? trial : race->ns_per_byte[1] < race->ns_per_byte[0]];
    run->trial_began_ns = trial < 2 ? now_ns() : 0;
}

void end_link_trial(hccl_run *run) {
    hccl_link_race *race = race_of(run);
    if (run->trial_began_ns) {
        float *least = &race->ns_per_byte[race->calls / CALLS_IN_A_TRIAL];
        float found = (float)(now_ns() - run->trial_began_ns) / run->arguments->longest_block;
        *least = race->calls % CALLS_IN_A_TRIAL == 0 || found < *least ? found : *least;
    }
    race->calls = (race->calls + 1) % CALLS_IN_A_PERIOD;
}
