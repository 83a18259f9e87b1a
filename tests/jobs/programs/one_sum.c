/* One program of a job that has several. The macros make it one that cannot be interposed. */
#include <mpi.h>
#include <stdio.h>

#ifdef OWN_FINALIZE
int MPI_Finalize(void) { return PMPI_Finalize(); }
#endif

#ifdef OWN_INIT
int MPI_Init(int *count, char ***words) { return PMPI_Init(count, words); }
#endif

#ifdef OTHER_PYTHON
const char *Py_GetVersion(void) { return "2.7.18"; }
int Py_IsInitialized(void) { return 0; }
#endif

int main(void) {
    int sum = 1;
#ifdef DIRECT
    PMPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0});
#else
    MPI_Init(NULL, NULL);
#endif
    MPI_Comm comm;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    printf("sum %d\n", sum);
    return MPI_Finalize();
}
