#include "observe/own_calls.h"

#include <string.h>
#include <strings.h>

#include "observe/ring.h"

_Atomic bool own_calls_are_traced;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static record_ring calls;

void hccl_trace_own_calls(hccl_own_call *ring, size_t room) {
    pthread_mutex_lock(&mutex);
    calls = (record_ring){(char *)ring, sizeof *ring, .room = room};
    own_calls_are_traced = true;
    pthread_mutex_unlock(&mutex);
}

size_t hccl_take_own_calls(hccl_own_call *taken, size_t room, uint64_t *overwritten) {
    pthread_mutex_lock(&mutex);
    size_t count = take_oldest(&calls, taken, room, overwritten);
    pthread_mutex_unlock(&mutex);
    return count;
}

static bool starts_with(const char *name, const char *prefix) {
    return !strncasecmp(name, prefix, strlen(prefix));
}

bool can_block(const char *name) {
    bool makes_request = (starts_with(name, "I") && !starts_with(name, "Intercomm")) ||
                         starts_with(name, "Comm_idup") || strstr(name, "_init");
    return !makes_request && !starts_with(name, "Test") && !starts_with(name, "Start") &&
           !starts_with(name, "Request_") && !starts_with(name, "launch");
}

void note_communicator(hccl_own_call *call, const observed_comm *comm) {
    pthread_mutex_lock(&observed_mutex);
    if (comm && comm->ranks) {
        call->comm_size = comm->ranks->size;
        memcpy(call->comm_name, comm->name, sizeof call->comm_name);
    }
    pthread_mutex_unlock(&observed_mutex);
}

void record_own_call(const hccl_own_call *call) {
    pthread_mutex_lock(&mutex);
    *(hccl_own_call *)add_record(&calls) = *call;
    pthread_mutex_unlock(&mutex);
}
