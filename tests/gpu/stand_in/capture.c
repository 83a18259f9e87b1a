/* What the capture of a graph forbids to all threads. Only one empty capture can be under way. */
#include "stand_in.h"

#include <string.h>

static enum { NO_CAPTURE, CAPTURING, INVALIDATED } capture;
static __thread CUstreamCaptureMode threads_mode;

CUresult admit_beside_capture(const char *function) {
    static const char *const UNSAFE[] = {"Query", "Synchronize", "Alloc", "Free", "egister"};
    bool is_restricted = capture && threads_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    for (size_t i = 0; is_restricted && i < sizeof UNSAFE / sizeof *UNSAFE; i++) {
        if (strstr(function, UNSAFE[i])) {
            capture = INVALIDATED;
            return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER(NEEDS_INIT);
    CUstreamCaptureMode before = threads_mode;
    threads_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER(NEEDS_CONTEXT);
    TRY(resolve_stream(&stream));
    REQUIRE(!capture && mode == CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_NOT_SUPPORTED);
    capture = CAPTURING;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER(NEEDS_CONTEXT);
    TRY(resolve_stream(&stream));
    bool is_whole = capture == CAPTURING;
    capture = NO_CAPTURE;
    *graph = NULL;
    return is_whole ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
