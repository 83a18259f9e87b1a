/* Streams and events. One thread does all queued work, each piece after a random delay, and keeps
   only the order that CUDA promises. */
#include "stand_in.h"

#include <stdlib.h>
#include <time.h>

struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool is_non_blocking, is_destroyed;
    uint64_t queued, finished;
};

/* The moment at which a stream has finished so many pieces of work. */
typedef struct {
    CUstream stream;
    uint64_t ticket;
} moment;

struct CUevent_st {
    CUcontext context; /* NULL once it is destroyed. */
    moment recorded;
};

typedef struct work {
    struct work *next;
    moment end, awaited;
    int64_t due_ns;
    work_function *run;
    CUhostFn host_function;
    void *arguments;
    bool has_begun;
} work;

static CUstream all_streams; /* Streams and events are never freed, so stale handles show. */
static work *queue, **queue_end = &queue;
static pthread_cond_t queue_changed = PTHREAD_COND_INITIALIZER;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool has_come(moment when) { return !when.stream || when.stream->finished >= when.ticket; }

static void finish(work *done) {
    work **link = &queue;
    while (*link != done) {
        link = &(*link)->next;
    }
    if (!(*link = done->next)) {
        queue_end = link;
    }
    done->end.stream->finished++;
    free(done);
    pthread_cond_broadcast(&queue_changed);
}

/* The legacy stream and the blocking streams of its context wait for each other. */
static bool is_held_by_legacy_rule(const work *piece) {
    CUstream own = piece->end.stream, legacy = own->context->legacy_stream;
    for (work *earlier = queue; earlier != piece && !own->is_non_blocking;
         earlier = earlier->next) {
        CUstream other = earlier->end.stream;
        if (other == legacy ||
            (own == legacy && other->context == own->context && !other->is_non_blocking)) {
            return true;
        }
    }
    return false;
}

static work *next_work(void) {
    work *soonest = NULL;
    for (work *piece = queue; piece; piece = piece->next) {
        if (!piece->has_begun && piece->end.stream->finished + 1 == piece->end.ticket &&
            has_come(piece->awaited) && !is_held_by_legacy_rule(piece) &&
            (!soonest || piece->due_ns < soonest->due_ns)) {
            soonest = piece;
        }
    }
    return soonest;
}

static void start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, argument)) {
        abort();
    }
    pthread_detach(thread);
}

/* In a thread of its own, so that the other streams overtake it. */
static void *call_host_function(void *queued) {
    work *piece = queued;
    piece->host_function(piece->arguments);
    pthread_mutex_lock(&driver_lock);
    finish(piece);
    pthread_mutex_unlock(&driver_lock);
    return NULL;
}

static void begin(work *piece) {
    piece->has_begun = true;
    if (piece->host_function) {
        start_thread(call_host_function, piece);
        return;
    }
    CUcontext context = piece->end.stream->context;
    if (piece->run && !context->fault) {
        context->fault = piece->run(piece->arguments);
    }
    free(piece->arguments);
    finish(piece);
}

static void *work_for_ever(void *unused) {
    pthread_mutex_lock(&driver_lock);
    while (true) {
        work *piece = next_work();
        if (!piece) {
            pthread_cond_wait(&queue_changed, &driver_lock);
        } else if (piece->due_ns > now_ns()) {
            struct timespec due = {piece->due_ns / 1000000000, piece->due_ns % 1000000000};
            pthread_cond_timedwait(&queue_changed, &driver_lock, &due);
        } else {
            begin(piece);
        }
    }
    return unused;
}

static moment append(CUstream stream, work piece) {
    static unsigned seed;
    static long latest_us;
    if (!latest_us) {
        seed = now_ns();
        latest_us = 1 + setting("STAND_IN_LATENESS_US", 300);
        start_thread(work_for_ever, NULL);
    }
    piece.end = (moment){stream, ++stream->queued};
    piece.due_ns = now_ns() + rand_r(&seed) % latest_us * 1000;
    *queue_end = malloc(sizeof piece);
    **queue_end = piece;
    queue_end = &(*queue_end)->next;
    pthread_cond_broadcast(&queue_changed);
    return piece.end;
}

void enqueue(CUstream stream, work_function *run, void *arguments) {
    append(stream, (work){.run = run, .arguments = arguments});
}

static void await(moment when) {
    while (!has_come(when)) {
        pthread_cond_wait(&queue_changed, &driver_lock);
    }
}

CUresult drain_stream(CUstream stream) {
    await(append(stream, (work){0}));
    return stream->context->fault;
}

void drain_context(CUcontext context) {
    for (CUstream stream = all_streams; stream; stream = stream->next) {
        if (stream->context == context) {
            await((moment){stream, stream->queued});
        }
    }
}

static CUstream new_stream(bool is_non_blocking) {
    CUstream stream = malloc(sizeof *stream);
    *stream = (struct CUstream_st){
        .next = all_streams, .context = current_context(), .is_non_blocking = is_non_blocking};
    return all_streams = stream;
}

static CUresult find_stream(CUstream *stream) {
    static __thread CUstream threads_own[MOST_DEVICES];
    CUcontext context = current_context();
    if (!*stream || *stream == CU_STREAM_LEGACY || *stream == CU_STREAM_PER_THREAD) {
        REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT);
        CUstream *kept = *stream == CU_STREAM_PER_THREAD ? &threads_own[context->ordinal]
                                                         : &context->legacy_stream;
        *stream = *kept = *kept ?: new_stream(false);
    }
    CUstream known = all_streams;
    while (known && known != *stream) {
        known = known->next;
    }
    return known && !known->is_destroyed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult resolve_stream(CUstream *stream) {
    TRY(find_stream(stream));
    return (*stream)->context == current_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

#define ENTER_WITH_STREAM(stream) \
    ENTER(NEEDS_CONTEXT);         \
    TRY(resolve_stream(&stream))

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    *stream = new_stream(flags == CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    REQUIRE((uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD, CUDA_ERROR_INVALID_HANDLE);
    ENTER_WITH_STREAM(stream);
    stream->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    ENTER(NEEDS_INIT);
    TRY(find_stream(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    ENTER_WITH_STREAM(stream);
    return stream->finished == stream->queued ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER_WITH_STREAM(stream);
    return drain_stream(stream);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    ENTER_WITH_STREAM(stream);
    append(stream, (work){.host_function = function, .arguments = argument});
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER_WITH_STREAM(stream);
    REQUIRE(event && event->context, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    append(stream, (work){.awaited = event->recorded});
    return CUDA_SUCCESS;
}

#define ENTER_WITH_EVENT(event) \
    ENTER(NEEDS_CONTEXT);       \
    REQUIRE(event && event->context == current_context(), CUDA_ERROR_INVALID_HANDLE)

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(!(flags & CU_EVENT_INTERPROCESS), CUDA_ERROR_NOT_SUPPORTED);
    *event = calloc(1, sizeof **event);
    (*event)->context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER_WITH_EVENT(event);
    event->context = NULL;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER_WITH_EVENT(event);
    TRY(resolve_stream(&stream));
    event->recorded = append(stream, (work){0});
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    ENTER_WITH_EVENT(event);
    return has_come(event->recorded) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER_WITH_EVENT(event);
    await(event->recorded);
    return current_context()->fault;
}

static CUresult record_context(CUcontext context, CUevent event) {
    static struct CUstream_st joining_streams[MOST_DEVICES];
    __attribute__((cleanup(unlock_driver))) pthread_mutex_t *held = &driver_lock;
    pthread_mutex_lock(held);
    TRY(admit("cuCtxRecordEvent", NEEDS_CONTEXT));
    REQUIRE(context && event && event->context == context, CUDA_ERROR_INVALID_HANDLE);
    CUstream joining = &joining_streams[context->ordinal];
    joining->context = context;
    joining->is_non_blocking = true;
    for (CUstream stream = all_streams; stream; stream = stream->next) {
        if (stream->context == context && stream->finished < stream->queued) {
            append(joining, (work){.awaited = {stream, stream->queued}});
        }
    }
    event->recorded = append(joining, (work){0});
    return CUDA_SUCCESS;
}

/* With STAND_IN_OLD_DRIVER=1, dlsym does not find the function, as before CUDA 12.5. */
static typeof(cuCtxRecordEvent) *find_record_context(void) {
    return setting("STAND_IN_OLD_DRIVER", 0) ? NULL : record_context;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
    __attribute__((ifunc("find_record_context")));
