/* Most calls are like the last of their collective, but for where two plain arrays lie. Those are
   not read again, which saves a third of a small call's time. Needs the GIL. */
#pragma once

#include "frontend/python/launch.h"

/* Fills in the arguments and the plan, if the call is such a one. */
bool repeat_last_call(const session *session, const given_call *given, prepared_call *prepared);
/* `plan` owns the plan of `call`. */
void remember_call(const session *session, const given_call *given, const hccl_call *call,
                   PyObject *plan);
