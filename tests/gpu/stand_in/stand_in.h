/* A stand-in for NVIDIA's driver library, which takes every liberty that CUDA's manual allows.
   It is compiled against NVIDIA's cuda.h, so its functions have the real names and types. */
#pragma once

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum { MOST_DEVICES = 8 };

/* Control: control.c */

extern pthread_mutex_t driver_lock;
long setting(const char *variable, long otherwise);
int64_t *counter(const char *name);
CUresult requested_failure(const char *function);

#define REQUIRE(condition, error) \
    do {                          \
        if (!(condition))         \
            return error;         \
    } while (0)

#define TRY(call)                                  \
    do {                                           \
        CUresult result_ = call;                   \
        REQUIRE(result_ == CUDA_SUCCESS, result_); \
    } while (0)

/* Contexts: contexts.c. Only primary contexts exist, so a context also stands for its device. */

struct CUctx_st {
    CUdevice ordinal;
    int board; /* Its number before CUDA_VISIBLE_DEVICES renumbers the devices. */
    int retains;
    CUresult fault; /* As on a GPU, a kernel's fault fails every later call. */
    CUstream legacy_stream;
    size_t allocated_bytes;
};

typedef enum { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT } precondition;

CUcontext current_context(void);
CUresult admit(const char *function, precondition needs);

static inline void unlock_driver(pthread_mutex_t **lock) { pthread_mutex_unlock(*lock); }

/* Begins every function of the driver. The lock is held until that function returns. */
#define ENTER(needs)                                                              \
    __attribute__((cleanup(unlock_driver))) pthread_mutex_t *held = &driver_lock; \
    pthread_mutex_lock(held);                                                     \
    TRY(admit(__func__, needs))

/* Graphs: capture.c */

CUresult admit_beside_capture(const char *function);

/* Memory: memory.c */

typedef enum { DEVICE, IMPORTED, MANAGED, PINNED, REGISTERED } memory_kind;

typedef struct allocation {
    struct allocation *next;
    memory_kind kind;
    CUcontext context;
    uintptr_t address; /* What the program sees. For DEVICE and IMPORTED, touching it faults. */
    char *contents;
    size_t bytes;
    int64_t file_offset;
    uint64_t id;
    bool is_from_pool; /* It then names no context, and cannot be exported. */
} allocation;

allocation *allocation_at(uintptr_t address);
/* Where the bytes really are, or NULL unless they all lie in one allocation. */
char *contents_at(uintptr_t address, size_t bytes);

/* Streams: streams.c */

typedef CUresult work_function(void *arguments);

/* Turns the handles of the default streams into streams, and refuses those of other contexts. */
CUresult resolve_stream(CUstream *stream);
/* `arguments` come from malloc, and are freed after the work. */
void enqueue(CUstream stream, work_function *run, void *arguments);
CUresult drain_stream(CUstream stream);
void drain_context(CUcontext context);

#pragma GCC visibility pop
