#pragma once

/* Runs inside MPI_Finalize, perhaps after Python has ended. */
void finalize(void);
