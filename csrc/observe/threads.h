/* What each thread of the program is doing in MPI. Entering and leaving a call costs a few stores.
   Only a wait that lasts says what it is waiting for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It changes whenever a thread enters or leaves a call. */
uint64_t hccl_call_count(void);
/* Makes the waits that are under way, but for those for a call of ours, end with an error. */
void hccl_interrupt_waits(void);

/* ---- From here on for C only ---- */

#include "observe/operation.h"
#include "observe/profile.h"

enum { MOST_OPERATIONS = 32, MOST_UNRECEIVED = 8, MOST_FRAMES = 24 };

typedef struct {
    bool needs_only_one;
    int count;     /* Of the operations that have not ended. The first ones are listed. */
    int64_t bytes; /* Of them all. */
    operation operations[MOST_OPERATIONS];
    int unreceived_count; /* Messages that have come, and that no receive fits. */
    operation unreceived[MOST_UNRECEIVED];
    int frame_count;
    void *frames[MOST_FRAMES];
    int64_t since_ns;
    bool is_polled; /* In our loop, which can interrupt it. Else the thread is inside MPI. */
} wait_description;

/* It is never freed: the next new thread takes it over. */
typedef struct thread_record {
    _Atomic uint64_t serial;           /* It grows with each entry and exit. */
    const char *_Atomic name;          /* Of the call that the thread is in, or NULL. */
    const char *_Atomic last_name;     /* It stays after the call, as does the next. */
    _Atomic uintptr_t caller;          /* 0 for Python. */
    _Atomic uint64_t described_serial; /* That of the call to which `wait` belongs. */
    _Atomic uint64_t interrupted_serial;
    /* For a call that stays inside MPI, which could not describe itself later. */
    _Atomic uint64_t in_mpi_serial, sequence;
    observed_comm *_Atomic comm;
    _Atomic awaited_kind kind;
    _Atomic bool has_lasted; /* Its end must withdraw the report on signals. */
    _Atomic int64_t polled_ns;
    _Atomic uint64_t tests; /* The program's own, which are no calls that could block. */
    wait_description wait;  /* `observed_mutex` guards it. */
    profiled_call profiled;
    _Atomic int id; /* The kernel's. 0 once the thread has ended. */
    _Atomic pthread_t thread;
    struct { /* The monitor's own. */
        uint64_t serial, tests;
        int64_t since_ns;
        bool only_tests; /* Since the look before, it has tested and made no other call. */
    } seen;
    struct thread_record *next;
} thread_record;

extern thread_record *_Atomic thread_records;
extern _Thread_local thread_record *own_record;
thread_record *make_own_record(void);
void end_lasting_call(thread_record *thread);

/* It is set with the main thread's first call, and spares that the look-up of a thread-local. */
extern struct main_thread {
    _Atomic uintptr_t pointer;
    thread_record *record;
} main_thread;

static inline uintptr_t thread_pointer(void) {
#ifdef __x86_64__
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return (uintptr_t)pthread_self();
#endif
}

static inline bool is_main_thread(void) {
    return __builtin_expect(thread_pointer() == main_thread.pointer, true);
}

/* Calls nest, since MPI and our waits run the program's callbacks. */
typedef struct {
    thread_record *thread;
    const char *outer;
} observed_call;

#define PUBLISH(field, value) atomic_store_explicit(&(field), value, memory_order_release)

/* `name` must last for good. */
static inline observed_call enter_call(const char *name, uintptr_t caller) {
    thread_record *thread = is_main_thread() ? main_thread.record : own_record ?: make_own_record();
    observed_call call = {thread, thread->name};
    PUBLISH(thread->serial, thread->serial + 1);
    PUBLISH(thread->caller, caller);
    PUBLISH(thread->last_name, name);
    PUBLISH(thread->name, name);
    if (profile_is_on && !call.outer) {
        profile_enter(&thread->profiled, name, caller);
    }
    return call;
}

static inline void leave_call(observed_call call) {
    thread_record *thread = call.thread;
    PUBLISH(thread->serial, thread->serial + 1);
    PUBLISH(thread->name, call.outer);
    if (thread->has_lasted) {
        end_lasting_call(thread);
    }
    if (profile_is_on && !call.outer) {
        profile_leave(&thread->profiled);
    }
}

static inline void note_test(const char *name, uintptr_t caller) {
    thread_record *thread = is_main_thread() ? main_thread.record : own_record ?: make_own_record();
    if (!thread->name) {
        PUBLISH(thread->tests, thread->tests + 1);
        PUBLISH(thread->caller, caller);
        PUBLISH(thread->last_name, name);
    }
}

/* The communicator must last until the call is left. */
static inline void note_call_in_mpi(observed_call call, awaited_kind kind, observed_comm *comm,
                                    uint64_t sequence) {
    PUBLISH(call.thread->kind, kind);
    PUBLISH(call.thread->comm, comm);
    PUBLISH(call.thread->sequence, sequence);
    PUBLISH(call.thread->in_mpi_serial, call.thread->serial);
}

static inline void add_operation(wait_description *wait, operation what) {
    wait->bytes += what.bytes;
    if (wait->count++ < MOST_OPERATIONS) {
        wait->operations[wait->count - 1] = what;
    }
}

/* For the call that this thread is in. */
void publish_wait(wait_description *wait);
/* Whether `hccl_interrupt_waits` has struck that call. */
bool is_interrupted(void);

/* The monitor sets it while only waiting threads could free a communicator. */
extern _Atomic bool may_probe_all_comms;
