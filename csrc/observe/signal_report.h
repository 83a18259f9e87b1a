/* Prints where the ranks are if Ctrl-C or SIGTERM comes while this one is in a long wait. The
   handlers are there only for the length of that wait, and pass the signal on. */
#pragma once

/* It does nothing if no wait has lasted. A later text replaces an earlier one. */
void hccl_report_on_signals(const char *text);
/* For an mpiexec that stops forwarding output on Ctrl-C: its own standard error, under /proc. */
void hccl_set_file_for_sigterm(const char *path);
/* Prints it now, unless that has happened. */
void hccl_print_signal_report(void);

/* ---- From here on for C only ---- */

void withdraw_signal_report(void);
