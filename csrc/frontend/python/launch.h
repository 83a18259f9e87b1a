/* From Python objects to a queued call, and the wait for it. All of this needs the GIL. */
#pragma once

#include "frontend/python/arguments.h"
#include "frontend/python/session.h"

/* A call and the objects that own its memory. */
typedef struct {
    hccl_call call;
    held_resources held;
    PyObject *reason; /* Why it is handed over, unless for a device buffer. `held` owns it. */
} prepared_call;

/* These succeed if C can read the arguments and has the plan. They never raise. After success,
   `held` must be released. The plan of a call that is `handed_over` compares the signatures. */
bool prepare_call(session *session, const given_call *given, prepared_call *prepared);
bool prepare_batch(session *session, hccl_collective name, PyObject *sends, PyObject *receives,
                   prepared_call *prepared);

/* Waits for the call, after submitting it if `submit`. Returns false with an exception set if it
   failed or a signal handler raised; the session then keeps what `owners` returns. */
bool complete_call(session *session, hccl_call *call, bool submit, PyObject *(*owners)(void *),
                   void *context);
