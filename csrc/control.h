/* The private communicators of this process, and the answers that it gives on them. */
#pragma once

#include "runtime.h"

typedef struct hccl_fabric {
    hccl_handle data, control, barrier;
    struct hccl_fabric *next;
} hccl_fabric;

/* These need the engine lock. */
hccl_fabric *all_fabrics(void);
/* With `leaving`, the answers say that this rank will make no more calls. */
void answer_questions(bool leaving);
bool letters_are_delivered(void);
