#include "observe/profile.h"

#include <stdlib.h>
#include <unistd.h>

#include "kernels/common.h"
#include "observe/json.h"
#include "observe/survey.h"
#include "observe/threads.h"

enum { SITE_SLOTS = 4096, MOST_SITES = 3000, MOST_GROUPS = 256 };
enum { FEWEST_SAMPLES = 256, MOST_SAMPLES = 4096, SAMPLES_OF_JOB = 1 << 19 };
static const int64_t FIRST_INTERVAL = 20 * MICROSECOND;

/* In a sample. A group of ranks is below NO_ONE. */
enum { IN_CALL = -2, NO_ONE = -1 };

/* A peer counts only if it took this part of the wait, or the last acknowledgement would. */
enum { LEAST_PART_OF_WAIT = 8 };

typedef struct call_site {
    const char *name, *python;
    uintptr_t caller;
    uint64_t calls;
    int64_t nanoseconds, bytes;
    int number;
    bool runs_here, can_block;
} call_site;

/* A stretch of time between two calls, or within one. */
typedef struct {
    int64_t began_ns, ended_ns;
    int16_t site, next_site;
    int32_t awaited;
} stretch;

_Atomic bool profile_is_on;
const char *(*find_python_site)(bool may_take_gil);

static struct {
    pthread_mutex_t mutex;
    int64_t origin_ns, in_calls_ns;
    _Atomic int64_t ended_ns;
    call_site *sites, *slots[SITE_SLOTS];
    int site_count;
    uint64_t messages;
    struct {
        uint64_t hash;
        char *ranks;
    } groups[MOST_GROUPS];
    int group_count;
    stretch *samples;
    int sample_count, sample_room, level;
    int64_t next_sample_ns;
    /* The timeline follows the thread that last entered a call. Once the main thread has been in a
       call together with another, which is then likely to be a helper, it follows only that. */
    const profiled_call *_Atomic followed;
    int main_thread, last_site_of_main;
    bool follows_main, follows_only_main;
    stretch current;
    _Atomic int candidate;
    _Atomic uint64_t round;
    int64_t candidate_since_ns;
} profile = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* ---- Samples ---- */

/* By a hash, so that the instants cannot fall into step with the program's loop. */
static int64_t kept_sample(int level, int64_t index) {
    return 2 * index + (mix(mix(0, level), index) & 1);
}

int hccl_kept_sample(int level, int index) { return kept_sample(level, index); }

static int64_t instant_of(int64_t index) {
    for (int level = profile.level; level > 0; level--) {
        index = kept_sample(level, index);
    }
    return profile.origin_ns + index * FIRST_INTERVAL;
}

static void add_sample(stretch sample) {
    profile.samples[profile.sample_count++] = sample;
    if (profile.sample_count == profile.sample_room) {
        profile.level++;
        profile.sample_count /= 2;
        for (int i = 0; i < profile.sample_count; i++) {
            profile.samples[i] = profile.samples[kept_sample(profile.level, i)];
        }
    }
    profile.next_sample_ns = instant_of(profile.sample_count);
}

static void settle_candidate(int64_t now) {
    stretch *it = &profile.current;
    bool counts = (now - profile.candidate_since_ns) * LEAST_PART_OF_WAIT >= now - it->began_ns;
    if (profile.candidate != NO_ONE && (counts || it->awaited == NO_ONE)) {
        it->awaited = profile.candidate;
    }
    PUBLISH(profile.candidate, NO_ONE);
    profile.candidate_since_ns = now;
}

static void begin_stretch(int64_t now, int site, int next_site) {
    stretch *it = &profile.current;
    settle_candidate(now = larger(now, it->began_ns));
    it->ended_ns = now;
    if (it->next_site == IN_CALL) {
        profile.in_calls_ns += profile.ended_ns ? 0 : now - it->began_ns;
    } else {
        it->next_site = next_site == IN_CALL ? site : NO_SITE;
    }
    while (profile.next_sample_ns < now && !profile.ended_ns) {
        add_sample(*it);
    }
    *it = (stretch){now, 0, site, next_site, NO_ONE};
}

bool hccl_start_profile(int64_t origin_ns) {
    pthread_mutex_lock(&profile.mutex);
    if (!profile_is_on) {
        int room = smaller(larger(SAMPLES_OF_JOB / job_size(), FEWEST_SAMPLES), MOST_SAMPLES);
        profile.sample_room = room & -2;
        profile.samples = malloc(room * sizeof *profile.samples);
        profile.sites = calloc(MOST_SITES, sizeof *profile.sites);
        profile.origin_ns = profile.next_sample_ns = origin_ns;
        profile.current = (stretch){origin_ns, 0, NO_SITE, NO_SITE, NO_ONE};
        profile.candidate = NO_ONE;
        profile.main_thread = getpid();
        profile.last_site_of_main = NO_SITE;
        job_fabric()->bytes_sent = calloc(job_size(), sizeof(uint64_t));
        profile_is_on = profile.samples && profile.sites && job_fabric()->bytes_sent;
    }
    pthread_mutex_unlock(&profile.mutex);
    return profile_is_on;
}

bool hccl_is_profiling(void) { return profile_is_on; }

/* ---- Calls ---- */

/* The last one takes all that do not fit. */
static call_site *find_site(call_site wanted) {
    uint64_t slot = mix(mix((uintptr_t)wanted.name, wanted.caller), (uintptr_t)wanted.python);
    for (call_site *it; (it = profile.slots[slot %= SITE_SLOTS]); slot++) {
        if (it->name == wanted.name && it->caller == wanted.caller && it->python == wanted.python) {
            return it;
        }
    }
    if (profile.site_count == MOST_SITES) {
        return &profile.sites[MOST_SITES - 1];
    }
    call_site *added = profile.slots[slot] = &profile.sites[profile.site_count];
    *added = profile.site_count == MOST_SITES - 1 ? (call_site){.name = "other calls"} : wanted;
    added->number = profile.site_count++;
    added->can_block = can_block(added->name);
    return added;
}

static void follow_call(const profiled_call *call) {
    bool is_main = call->facts.thread == profile.main_thread;
    profile.follows_only_main |= profile.followed && is_main != profile.follows_main;
    if (is_main && profile.followed) { /* It has computed, while the other thread was in a call. */
        profile.current.site = profile.last_site_of_main;
        profile.current.next_site = NO_SITE;
    }
    if (is_main || !profile.follows_only_main) {
        begin_stretch(call->facts.start_ns, call->site->number, IN_CALL);
        PUBLISH(profile.followed, call);
        profile.follows_main = is_main;
        profile.last_site_of_main = is_main ? call->site->number : profile.last_site_of_main;
    }
}

void profile_enter(profiled_call *call, const char *name, uintptr_t caller) {
    if (profile.ended_ns || !own_record) {
        return;
    }
    const char *python = find_python_site(!caller);
    hccl_own_call *facts = &call->facts;
    facts->start_ns = now_ns();
    facts->thread = own_record->id;
    facts->sent.peer = facts->received.peer = NO_ONE;
    facts->bytes = facts->comm_size = call->messages = 0;
    call->runs_here = call->has_own_event = false;
    pthread_mutex_lock(&profile.mutex);
    call->site = find_site((call_site){name, python, .caller = caller});
    call->site->calls++;
    follow_call(call);
    pthread_mutex_unlock(&profile.mutex);
}

void profile_leave(profiled_call *call) {
    call_site *site = call->site;
    if (!site) {
        return;
    }
    call->facts.end_ns = now_ns();
    call->facts.site = site->number;
    pthread_mutex_lock(&profile.mutex);
    site->nanoseconds += call->facts.end_ns - call->facts.start_ns;
    site->bytes += call->facts.bytes;
    site->runs_here |= call->runs_here;
    profile.messages += call->messages;
    if (profile.followed == call) {
        begin_stretch(call->facts.end_ns, site->number, NO_SITE);
        PUBLISH(profile.followed, NULL);
    }
    pthread_mutex_unlock(&profile.mutex);
    if (own_calls_are_traced && site->can_block && !call->has_own_event) {
        record_own_call(&call->facts);
    }
    call->site = NULL;
}

static profiled_call *own_call(void) {
    return own_record && own_record->profiled.site ? &own_record->profiled : NULL;
}

static bool is_followed(void) { return own_record && profile.followed == &own_record->profiled; }

void profile_runs_here(int64_t bytes) {
    profiled_call *call = own_call();
    if (call) {
        call->runs_here = true;
        call->facts.bytes += bytes;
    }
}

void profile_message(int receiver, int64_t bytes) {
    profiled_call *call = own_call();
    if (call) {
        call->facts.bytes += bytes;
        call->messages += receiver >= 0;
    }
    if (receiver >= 0) {
        job_fabric()->bytes_sent[receiver] += bytes;
    }
}

void profile_envelope(const observed_comm *comm, bool was_sent, hccl_peer_and_tag envelope) {
    profiled_call *call = own_calls_are_traced ? own_call() : NULL;
    if (call && envelope.peer >= 0) {
        *(was_sent ? &call->facts.sent : &call->facts.received) = envelope;
        note_communicator(&call->facts, comm);
    }
}

int claim_site(void) {
    profiled_call *call = own_call();
    if (!call) {
        return NO_SITE;
    }
    call->has_own_event = true;
    return call->site->number;
}

void profile_awaits(int rank, uint64_t round) {
    rank = larger(rank, NO_ONE);
    if (!is_followed() || (rank == profile.candidate && round == profile.round)) {
        return;
    }
    int64_t now = now_ns();
    pthread_mutex_lock(&profile.mutex);
    round == profile.round ? settle_candidate(now)
                           : begin_stretch(now, profile.current.site, profile.current.next_site);
    profile.candidate = rank;
    profile.round = round;
    pthread_mutex_unlock(&profile.mutex);
}

void profile_has_awaited(int rank) {
    if (is_followed() && rank >= 0) {
        int64_t now = now_ns();
        pthread_mutex_lock(&profile.mutex);
        PUBLISH(profile.candidate, rank);
        settle_candidate(now);
        pthread_mutex_unlock(&profile.mutex);
    }
}

void profile_awaits_all(const observed_comm *comm) {
    if (own_calls_are_traced && own_call()) {
        note_communicator(&own_call()->facts, comm);
    }
    const rank_list *ranks = comm ? comm->ranks : NULL;
    if (!ranks || !is_followed()) {
        return;
    }
    pthread_mutex_lock(&profile.mutex);
    int group = 0;
    while (group < profile.group_count && profile.groups[group].hash != ranks->hash) {
        group++;
    }
    size_t bytes;
    FILE *out = group == profile.group_count && group < MOST_GROUPS
                    ? open_memstream(&profile.groups[group].ranks, &bytes)
                    : NULL;
    if (out) {
        put_ranks(out, ranks->in_job, ranks->size);
        fclose(out);
        profile.groups[profile.group_count++].hash = ranks->hash;
    }
    profile.current.awaited = group < profile.group_count ? NO_ONE - 1 - group : NO_ONE;
    pthread_mutex_unlock(&profile.mutex);
}

/* ---- The end ---- */

void end_profile(void) {
    pthread_mutex_lock(&profile.mutex);
    if (profile_is_on && !profile.ended_ns) {
        int64_t now = now_ns();
        const profiled_call *unfinished = profile.followed;
        if (unfinished) {
            unfinished->site->nanoseconds += now - unfinished->facts.start_ns;
        }
        begin_stretch(now, NO_SITE, NO_SITE);
        profile.ended_ns = now;
    }
    pthread_mutex_unlock(&profile.mutex);
}

static void put_place(FILE *out, const call_site *site) {
    put_string(out, site->name);
    fputc(',', out);
    put_code_address(out, site->caller);
    fprintf(out, ",%s", site->python ?: "[]");
}

char *hccl_describe_site(int number) {
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    if (out) {
        fputc('[', out);
        put_place(out, &profile.sites[number]);
        fputc(']', out);
        fclose(out);
    }
    return text;
}

static void put_sites(FILE *out) {
    for (const call_site *it = profile.sites; it < profile.sites + profile.site_count; it++) {
        put_comma(out, it->number);
        fputc('[', out);
        put_place(out, it);
        fprintf(out, ",%d,%lu,%ld,%ld]", it->runs_here, it->calls, it->nanoseconds, it->bytes);
    }
}

/* Each stretch once, after the number of its samples. */
static void put_samples(FILE *out) {
    for (int first = 0, end = 0; first < profile.sample_count; first = end) {
        const stretch *it = &profile.samples[first];
        while (end < profile.sample_count && profile.samples[end].began_ns == it->began_ns) {
            end++;
        }
        put_comma(out, first);
        fprintf(out, "[%d,%ld,%ld,%d,%d,%d]", end - first, it->began_ns - profile.origin_ns,
                it->ended_ns - profile.origin_ns, it->site, it->next_site, it->awaited);
    }
}

void put_profile(FILE *out) {
    end_profile();
    pthread_mutex_lock(&profile.mutex);
    fprintf(out, "{\"ended_ns\":%ld,\"in_calls_ns\":%ld,\"messages\":%lu,\"level\":%d,",
            profile.ended_ns - profile.origin_ns, profile.in_calls_ns, profile.messages,
            profile.level);
    fprintf(out, "\"interval_ns\":%ld,\"sites\":[", FIRST_INTERVAL << profile.level);
    put_sites(out);
    fputs("],\"samples\":[", out);
    put_samples(out);
    fputs("],\"groups\":[", out);
    for (int group = 0; group < profile.group_count; group++) {
        put_comma(out, group);
        fputs(profile.groups[group].ranks, out);
    }
    fputs("],\"bytes\":[", out);
    for (int rank = 0, count = 0; rank < job_size(); rank++) {
        if (job_fabric()->bytes_sent[rank]) {
            put_comma(out, count++);
            fprintf(out, "[%d,%lu]", rank, (uint64_t)job_fabric()->bytes_sent[rank]);
        }
    }
    fputs("]}", out);
    pthread_mutex_unlock(&profile.mutex);
}
