/* The private communicators of this process, and the answers that it gives on them. */
#pragma once

#include "journal.h"

typedef struct hccl_fabric {
    hccl_handle data, control, meeting;
    hccl_tally tally, total; /* This rank's, and that of all ranks at the end. */
    struct hccl_fabric *next;
} hccl_fabric;

/* These need the engine lock. */
hccl_fabric *all_fabrics(void);
/* Counts the communicator's calls in its fabric's tally. */
void close_account(const hccl_comm *comm);
/* With `leaving`, the answers say that this rank will make no more calls. */
void answer_questions(bool leaving);
bool letters_are_delivered(void);
