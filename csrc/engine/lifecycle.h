/* Makes, suspends and frees fabrics and communicators. */
#pragma once

#include "state/comm.h"

/* From now on queries on `control` are answered, also inside MPI_Finalize. It `joins_jobs` if it
   has spawned or connected processes. */
hccl_fabric *hccl_add_fabric(hccl_handle data, hccl_handle control, int tag_bits, bool joins_jobs);
/* For one that joins jobs and has no communicator left. It forgets its shared memory, and the
   other ranks no longer wait for this one in MPI_Finalize. */
void hccl_leave_fabric(hccl_fabric *fabric);

/* `key` is the same on all ranks, and no other communicator has it. Returns NULL without memory. */
hccl_comm *hccl_comm_new(const hccl_comm_settings *settings, uint64_t key);
void hccl_comm_free(hccl_comm *comm);
/* Makes a new communicator a second queue of `owner`, which must outlive it. */
void hccl_comm_set_owner(hccl_comm *comm, hccl_comm *owner);
/* It needs no lock. */
uint64_t hccl_comm_key(const hccl_comm *comm);

hccl_journal hccl_comm_journal(hccl_comm *comm);
hccl_status hccl_comm_status(hccl_comm *comm);
/* The counts of all the communicators that are gone. */
hccl_status hccl_retired_status(void);
/* Refuses new calls and lets the queued ones finish. */
void hccl_comm_suspend(hccl_comm *comm);
/* Refuses new calls and ends the queued ones. */
void hccl_comm_fail(hccl_comm *comm);
/* Whether MPI has finished the transfers that a failure left behind. No rank may be in a call. */
bool hccl_comm_drained(hccl_comm *comm);
/* Makes a drained communicator ready. No rank may be in a call. */
void hccl_comm_reset(hccl_comm *comm, uint64_t key);
