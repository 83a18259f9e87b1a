/* A second Python that only plans, for when this process's own cannot run. It is started on first
   need, and ends with this process. */
#pragma once

#include "call/python_callbacks.h"

bool plan_in_another_process(const hccl_family *family, byte_string question, byte_string *answer);
