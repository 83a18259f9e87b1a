#include "kernels/copy.h"

#include "kernels/common.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { VECTORS = 4, STEP = VECTORS * sizeof(__m256i) };

__attribute__((target("avx2"))) static inline void copy_step(char *to, const char *from) {
    __m256i loaded[VECTORS];
    for (int i = 0; i < VECTORS; i++) {
        loaded[i] = _mm256_loadu_si256((const __m256i *)from + i);
    }
    for (int i = 0; i < VECTORS; i++) {
        _mm256_storeu_si256((__m256i *)to + i, loaded[i]);
    }
}

/* The first and the last step overlap the aligned ones between them. */
__attribute__((target("avx2"))) static void copy_by_vectors(char *to, const char *from,
                                                            size_t bytes) {
    copy_step(to, from);
    for (size_t at = STEP - (uintptr_t)to % STEP; at < bytes - STEP; at += STEP) {
        copy_step(to + at, from + at);
    }
    copy_step(to + bytes - STEP, from + bytes - STEP);
}

/* A fifth faster than the narrow stores. Returns how many bytes it has copied. */
__attribute__((target("avx"))) static size_t stream_wide(char *to, const char *from, size_t bytes) {
    __m256i loaded[VECTORS];
    size_t at = 0;
    for (; bytes - at >= STEP; at += STEP) {
        for (int i = 0; i < VECTORS; i++) {
            loaded[i] = _mm256_loadu_si256((const __m256i *)(from + at) + i);
        }
        for (int i = 0; i < VECTORS; i++) {
            _mm256_stream_si256((__m256i *)(to + at) + i, loaded[i]);
        }
    }
    return at;
}

void hccl_stream_copy(void *destination, const void *source, size_t bytes) {
    if (bytes == 0) {
        return;
    }
    char *to = destination;
    const char *from = source;
    /* Only whole lines are streamed: a partly written one costs a trip to memory. */
    size_t at = bytes_before_line(to, bytes);
    memcpy(to, from, at);
    if (__builtin_cpu_supports("avx")) {
        at += stream_wide(to + at, from + at, bytes - at);
    }
    for (; bytes - at >= STREAM_LINE; at += STREAM_LINE) {
        for (size_t part = 0; part < STREAM_LINE; part += sizeof(__m128i)) {
            _mm_stream_si128((__m128i *)(to + at + part),
                             _mm_loadu_si128((const void *)(from + at + part)));
        }
    }
    memcpy(to + at, from + at, bytes - at);
}

void hccl_stream_fence(void) { _mm_sfence(); }

static void copy_by(copy_kind kind, char *to, const char *from, size_t bytes) {
    if (kind == COPY_STREAMING) {
        hccl_stream_copy(to, from, bytes);
        hccl_stream_fence();
    } else if (kind == COPY_BY_VECTORS && __builtin_cpu_supports("avx2")) {
        copy_by_vectors(to, from, bytes);
    } else {
        size_t head = bytes_before_line(to, bytes);
        memcpy(to, from, STREAM_LINE);
        to += head, from += head, bytes -= head;
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    }
}

#else /* Only x86 has streaming stores here. */

void hccl_stream_copy(void *destination, const void *source, size_t bytes) {
    if (bytes) {
        memcpy(destination, source, bytes);
    }
}

void hccl_stream_fence(void) {}

static void copy_by(copy_kind kind, char *to, const char *from, size_t bytes) {
    (void)kind;
    memcpy(to, from, bytes);
}

#endif

/* ---- Choosing ---- */

/* Primes, so that samples and trials fall on every step of a plan in turn. */
enum { COPIES_BETWEEN_SAMPLES = 3, SHORT_COPIES_BETWEEN_SAMPLES = 29 };
enum { COPIES_BETWEEN_TRIALS = 61, COPIES_BETWEEN_FIRST_TRIALS = 5, SLOW_KINDS_TURNS = 7 };
/* A new chooser times every copy and tries each kind twice, since one try may take page faults. */
enum { FIRST_COPIES = 2 * COPY_KINDS * COPIES_BETWEEN_FIRST_TRIALS };
/* A look at the clock waits for the copy's loads, which costs a short copy several percent. */
enum { SHORT_COPY = 64 << 10, LONGEST_SAMPLE = 256 << 10 };

/* What each kind's time counts for, in percent; 0 rules it out. Streaming sends a reader to memory,
   so it must win by more the sooner one comes. */
typedef int handicaps[COPY_KINDS];
static const handicaps FOR_THIS_CORE = {100, 100, 0}, FOR_MEMORY = {100, 100, 110},
                       FOR_ANOTHER_CORE = {100, 100, 250}, FOR_SUMS = {0, 100, 150};

static int64_t score(const copy_chooser *chooser, const handicaps weights, copy_kind kind) {
    return weights[kind] * chooser->ns_per_mib[kind];
}

/* After the first turns, a kind that takes over twice as long as the best takes only some. */
static copy_kind choose(copy_chooser *chooser, const handicaps weights) {
    unsigned spacing =
        ++chooser->copies <= FIRST_COPIES ? COPIES_BETWEEN_FIRST_TRIALS : COPIES_BETWEEN_TRIALS;
    if (chooser->copies % spacing) {
        return chooser->best;
    }
    unsigned turn = chooser->copies / spacing;
    copy_kind rival = turn % COPY_KINDS;
    bool is_slow = score(chooser, weights, rival) > 2 * score(chooser, weights, chooser->best);
    bool skips = is_slow && turn > SLOW_KINDS_TURNS && turn % SLOW_KINDS_TURNS;
    return weights[rival] && !skips ? rival : chooser->best;
}

/* A copy that was interrupted or took page faults must not count for much. */
int64_t updated_ns_per_mib(int64_t before, int64_t began_ns, size_t bytes) {
    int64_t sample = 1 + ((now_ns() - began_ns) << 20) / bytes;
    return before && before < sample ? (3 * before + smaller(sample, 2 * before)) / 4 : sample;
}

static void learn(copy_chooser *chooser, const handicaps weights, copy_kind kind, int64_t began_ns,
                  size_t bytes) {
    chooser->ns_per_mib[kind] = updated_ns_per_mib(chooser->ns_per_mib[kind], began_ns, bytes);
    for (copy_kind each = 0; each < COPY_KINDS; each++) {
        int64_t rival = score(chooser, weights, each);
        if (rival && rival < score(chooser, weights, chooser->best)) {
            chooser->best = each;
        }
    }
}

/* On Zen 3 and 4 a string copy is ten times slower if it stores just ahead of its loads, as seen
   within a page. So such copies have a chooser of their own. */
typedef struct {
    copy_chooser usual, aliased;
} copy_choosers;

static void copy_as_chosen(copy_choosers *choosers, const handicaps weights, char *to,
                           const char *from, size_t bytes) {
    if (bytes < SMALLEST_CHOSEN_COPY) {
        memcpy(to, from, bytes);
        return;
    }
    bool is_aliased = ((uintptr_t)to - (uintptr_t)from - 1) % 4096 < 31;
    copy_chooser *chooser = is_aliased ? &choosers->aliased : &choosers->usual;
    copy_kind kind = choose(chooser, weights);
    bool is_sample = bytes < SHORT_COPY ? chooser->copies % SHORT_COPIES_BETWEEN_SAMPLES == 0
                                        : chooser->copies % COPIES_BETWEEN_SAMPLES == 0;
    bool is_timed = is_sample || kind != chooser->best || chooser->copies <= FIRST_COPIES;
    int64_t began = is_timed ? now_ns() : 0;
    copy_by(kind, to, from, bytes);
    if (is_timed) {
        learn(chooser, weights, kind, began, bytes);
    }
}

void copy_many_bytes(char *to, const char *from, size_t bytes) {
    static _Thread_local copy_choosers choosers;
    copy_as_chosen(&choosers, FOR_THIS_CORE, to, from, bytes);
}

void copy_to_memory(char *to, const char *from, size_t bytes) {
    static _Thread_local copy_choosers choosers;
    for (size_t done = 0, step; done < bytes; done += step) {
        step = smaller(LONGEST_SAMPLE, bytes - done);
        copy_as_chosen(&choosers, FOR_MEMORY, to + done, from + done, step);
    }
}

void copy_for_another_core(char *to, const char *from, size_t bytes) {
    static _Thread_local copy_choosers choosers;
    copy_as_chosen(&choosers, FOR_ANOTHER_CORE, to, from, bytes);
}

copy_kind choose_stores(copy_chooser *chooser) { return choose(chooser, FOR_SUMS); }

void learn_from_stores(copy_chooser *chooser, copy_kind kind, int64_t began_ns, size_t bytes) {
    learn(chooser, FOR_SUMS, kind, began_ns, bytes);
}
