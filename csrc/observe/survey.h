/* A survey gathers the boards of all ranks. One rank of each host reads them there and sends them,
   so it also reaches ranks that are stopped, or that compute and may not use MPI from a thread.

   All but the first function take the engine lock. */
#pragma once

#include "state/fabric.h"

typedef struct {
    int host; /* Its lowest rank. */
    int pid, descriptor;
} hccl_board_address;

/* The fabric's ranks are those of the job. The addresses must last for good. */
void hccl_prepare_surveys(hccl_fabric *fabric, int size, const hccl_board_address *addresses);

/* Of several surveyors, the one with the lowest `claim` goes on. Claims below the job's size are
   for ranks that have failed, and -1 is none. */
void hccl_begin_survey(int wishes, int claim);
/* Returns whether all have answered that can. Without MPI that is only this host. */
bool hccl_advance_survey(bool may_call_mpi);
/* Its text, from malloc, or NULL. It `is_fresh` if the rank has written it for this survey. */
char *hccl_surveyed_board(int rank, bool *is_fresh);
/* The best claim of a surveyor that has read this rank's board lately, or -1. */
int hccl_recent_surveyor(void);
/* Tells the boards of this host that this rank is ending the job. */
void hccl_announce_failure(void);

/* ---- From here on for C only ---- */

/* Answers other hosts' surveyors. Returns whether an answer is still due. */
bool serve_surveys(void);
/* 0 until surveys are prepared. */
int job_size(void);
hccl_fabric *job_fabric(void);
int own_rank_in_job(void);
