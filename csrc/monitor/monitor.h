/* The monitor thread writes this rank's board. It never calls MPI, so it runs at any thread level,
   and it needs Python only for stacks and for the analysis. */
#pragma once

#include "observe/survey.h"

typedef struct {
    void *board; /* Where the file with `addresses[rank].descriptor` is mapped. */
    uint64_t job;
    int rank, size;
    hccl_handle comm; /* Of all ranks. */
    hccl_fabric *fabric;
    const hccl_board_address *addresses;
    /* Threads that MPI has started, up to a 0. Like the addresses, they must last for good. */
    const int *threads_of_mpi;
} hccl_monitor_settings;

bool hccl_start_monitor(const hccl_monitor_settings *settings);
/* Python is about to end. These notes, in JSON, stand in for those that it would give later. */
void hccl_leave_last_notes(const char *notes);
/* For how many seconds a thread has been waiting while nothing changed on this rank. */
double hccl_quiet_seconds(void);
/* Whether a deadlock that involves this rank is an error, and whether it has reported one. */
void hccl_fail_on_deadlock(void);
void hccl_note_deadlock_report(void);
/* For a rank that other hosts could not ask where it is. */
void hccl_report_absence_after(double seconds);
/* For the calling thread, which will make no call for the program. */
void hccl_name_own_thread(const char *job);

/* Call these around faulthandler.register of that signal for that file. The second takes the
   handler for the monitor, and leaves the signal as it was. */
void hccl_save_signal(int number);
void hccl_take_stack_dumper(int number, int descriptor);
