/* A process can hold only one Python. A program that starts and ends its own gets ours, and it
   stays for as long as MPI runs, since other ranks count on this one's planning. */
#pragma once

#include <stdbool.h>

/* Whether the program's calls of Python's functions come here first. */
bool can_share_python(void);
/* Before it starts. The libraries that are loaded by now then see it only if they have asked. */
void hide_our_python(void);
/* MPI has ended, so the program may end Python. */
void give_python_up(void);
