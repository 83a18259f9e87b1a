#include "device/cuda_driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libcuda.so.1"

struct cuda_functions cuda;

/* ---- Finding it ---- */

static bool is_on_library_path(void) {
    char file[PATH_MAX];
    for (const char *folder = getenv("LD_LIBRARY_PATH") ?: ""; *folder;) {
        int length = strcspn(folder, ":");
        snprintf(file, sizeof file, "%.*s/" LIBRARY, length, folder);
        if (!access(file, F_OK)) {
            return true;
        }
        folder += length + (folder[length] == ':');
    }
    return false;
}

/* The last two files are those of Windows' Linux and of Jetson boards. */
bool cuda_is_installed(void) {
    return !access("/dev/nvidiactl", F_OK) || !access("/proc/driver/nvidia", F_OK) ||
           !access("/dev/dxg", F_OK) || !access("/dev/nvmap", F_OK) || is_on_library_path() ||
           cuda_is_loaded();
}

typedef struct {
    unsigned long long loads_seen, loads;
    bool is_there;
} library_search;

static int look_at_library(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    library_search *search = context;
    search->loads = info->dlpi_adds;
    if (search->loads == search->loads_seen) {
        return true;
    }
    return search->is_there = !strncmp(basename(info->dlpi_name), LIBRARY, strlen("libcuda.so"));
}

static bool load_functions(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    struct cuda_functions found;
    bool is_whole = library;
#define LOAD(name, ...) found.name = library ? dlsym(library, #name) : NULL;
#define CHECK(name, ...) is_whole &= found.name != NULL;
    REQUIRED_CUDA_FUNCTIONS(LOAD)
    OPTIONAL_CUDA_FUNCTIONS(LOAD)
    REQUIRED_CUDA_FUNCTIONS(CHECK)
    dlerror(); /* The program would take our failed look-ups for its own. */
    pthread_mutex_lock(&mutex);
    if (is_whole && !cuda.cuGetErrorName) {
        cuda = found;
    }
    pthread_mutex_unlock(&mutex);
    return is_whole;
}

/* glibc does not free the lock of dl_iterate_phdr in the child of a fork, whose next dlopen would
   hang. So forks wait for a search to end. */
static pthread_mutex_t search_mutex = PTHREAD_MUTEX_INITIALIZER;
static void begin_search(void) { pthread_mutex_lock(&search_mutex); }
static void end_search(void) { pthread_mutex_unlock(&search_mutex); }

__attribute__((constructor)) static void keep_forks_from_searches(void) {
    pthread_atfork(begin_search, end_search, end_search);
}

/* dlopen is called only once the library is there: it is slow, and waits for other threads'. */
bool cuda_is_loaded(void) {
    static _Atomic unsigned long long loads_without_it;
    library_search search = {.loads_seen = loads_without_it};
    begin_search();
    dl_iterate_phdr(look_at_library, &search);
    end_search();
    if (search.is_there && load_functions()) {
        return true;
    }
    if (search.loads != search.loads_seen) {
        loads_without_it = search.loads;
    }
    return false;
}

/* ---- Calling it ---- */

bool cuda_succeeded(const char *function, CUresult result) {
    const char *name = NULL;
    if (result) {
        cuda.cuGetErrorName(result, &name);
        fail_on_device("%.*s returned %s (%u)", (int)strcspn(function, "_"), function,
                       name ?: "an unknown error", result);
    }
    return !result;
}

static _Thread_local CUstreamCaptureMode programs_mode;

/* While the program captures a graph, even a query of an event from another thread would fail and
   spoil the capture, unless that thread's mode is relaxed. */
bool enter_context(const hccl_device *device) {
    if (!CUDA(cuCtxPushCurrent_v2, device->context)) {
        return false;
    }
    programs_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&programs_mode);
    return true;
}

bool leave_context(bool succeeded) {
    if (programs_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        cuda.cuThreadExchangeStreamCaptureMode(&programs_mode);
    }
    CUcontext ours;
    CUresult result = cuda.cuCtxPopCurrent_v2(&ours);
    return succeeded && cuda_succeeded("cuCtxPopCurrent", result);
}
