/* Under `hccl-mpi run`, starts the Python that plans. */
#pragma once

/* Takes this library out of the environment. A wrapper, such as a script, must not call it. */
void leave_children_alone(void);
