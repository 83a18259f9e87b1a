/* A program that handles errors, and goes on after them. */
#include "staging.h"

static int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static int says(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    return strstr(text, words) != NULL;
}

static void check_sum(MPI_Comm comm) {
    int sum = rank;
    OK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK(sum == 3);
}

/* The ranks that only send hear of the error some calls after the root. */
SCENARIO(calls_after_a_mismatch) {
    int value = 100, sum, has_failed;
    has_failed = MPI_Reduce(&value, &sum, 1, MPI_INT, rank == 2 ? MPI_MAX : MPI_SUM, 0, comm);
    CHECK(has_failed || rank);
    for (value = 1; value <= 4; value++) {
        usleep(150000 * rank);
        int error = MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 0, comm);
        CHECK(error || !has_failed);
        has_failed = error;
    }
    CHECK(MPI_Barrier(comm) != MPI_SUCCESS);
    MPI_Request request;
    CHECK((MPI_Ibarrier(comm, &request) ?: MPI_Wait(&request, MPI_STATUS_IGNORE)) != MPI_SUCCESS);
    MPI_Comm fresh;
    OK(MPI_Comm_dup(comm, &fresh));
    check_sum(fresh);
    MPI_Comm_free(&fresh);
}

static int handled_class, handled_count;

static void note_error(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    handled_class = class_of(*code), handled_count++;
}

#define REFUSED(class, call) \
    (handled_count = 0, CHECK(class_of(call) == class && handled_class == class), \
     CHECK(handled_count == 1))

SCENARIO(bad_arguments) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    int in[SIZE] = {0}, out[SIZE], counts[SIZE] = {1, -1, 1}, places[SIZE] = {0, 1, 2};
    MPI_Request request;
    REFUSED(MPI_ERR_COUNT, MPI_Allreduce(in, out, -1, MPI_INT, MPI_SUM, comm));
    REFUSED(MPI_ERR_COUNT, MPI_Iallreduce(in, out, -1, MPI_INT, MPI_SUM, comm, &request));
    REFUSED(MPI_ERR_COUNT, MPI_Allgatherv(in, 1, MPI_INT, out, counts, places, MPI_INT, comm));
    REFUSED(MPI_ERR_ROOT, MPI_Bcast(in, 1, MPI_INT, SIZE, comm));
    REFUSED(MPI_ERR_ROOT, MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, -77, comm));
    REFUSED(MPI_ERR_TYPE, MPI_Bcast(in, 1, MPI_DATATYPE_NULL, 0, comm));
    REFUSED(MPI_ERR_OP, MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, comm));
    REFUSED(MPI_ERR_OP, MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BAND, comm));
    REFUSED(MPI_ERR_OP, MPI_Scan(in, out, 1, MPI_INT, MPI_REPLACE, comm));
    REFUSED(MPI_ERR_BUFFER, MPI_Allreduce(in, NULL, 1, MPI_INT, MPI_SUM, comm));
    REFUSED(MPI_ERR_BUFFER, MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm));
    REFUSED(MPI_ERR_TOPOLOGY, MPI_Neighbor_allgather(in, 1, MPI_INT, out, 1, MPI_INT, comm));
    check_sum(comm);
    MPI_Errhandler_free(&handler);
}

enum { WAITALL, TESTALL, WAITSOME, TESTSOME, WAIT, TEST, WAITANY, TESTANY, WAYS };

/* Ends the second of two requests, which fails. Returns its own code. */
static int code_of_failure(int way, MPI_Request requests[2]) {
    MPI_Status statuses[2] = {{.MPI_ERROR = MPI_SUCCESS}, {.MPI_ERROR = MPI_SUCCESS}};
    int error = MPI_SUCCESS, flag, count = 0, places[2] = {0, 1};
    while (!error && requests[1] != MPI_REQUEST_NULL) {
        error = way == WAITALL    ? MPI_Waitall(count = 2, requests, statuses)
                : way == TESTALL  ? MPI_Testall(count = 2, requests, &flag, statuses)
                : way == WAITSOME ? MPI_Waitsome(2, requests, &count, places, statuses)
                : way == TESTSOME ? MPI_Testsome(2, requests, &count, places, statuses)
                : way == WAIT     ? MPI_Wait(&requests[1], statuses)
                : way == TEST     ? MPI_Test(&requests[1], &flag, statuses)
                : way == WAITANY  ? MPI_Waitany(2, requests, places, statuses)
                                  : MPI_Testany(2, requests, places, &flag, statuses);
    }
    if (way >= WAIT) {
        CHECK(way < WAITANY || places[0] == 1);
        return error;
    }
    CHECK(class_of(error) == MPI_ERR_IN_STATUS);
    for (int i = 0; i < count; i++) {
        int code = statuses[i].MPI_ERROR;
        error = places[i] == 1 ? code : error;
        CHECK(places[i] == 1 || code == MPI_SUCCESS || class_of(code) == MPI_ERR_PENDING);
    }
    return error;
}

/* All fail at once, since each takes a while to be explained. */
SCENARIO(the_status_of_a_failed_request) {
    MPI_Comm comms[WAYS];
    MPI_Request requests[WAYS][2];
    static int values[WAYS][4];
    for (int way = 0; way < WAYS; way++) {
        MPI_Comm_dup(comm, &comms[way]);
    }
    for (int way = 0; way < WAYS; way++) {
        OK(MPI_Isend(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, comm, &requests[way][0]));
        OK(MPI_Iallreduce(MPI_IN_PLACE, values[way], 3 + (rank == 2), MPI_INT, MPI_SUM, comms[way],
                          &requests[way][1]));
    }
    for (int way = 0; way < WAYS; way++) {
        int code = code_of_failure(way, requests[way]);
        CHECK(class_of(code) == MPI_ERR_OTHER && says(code, "count: 3 on ranks 0-1, 4 on rank 2"));
        CHECK(requests[way][1] == MPI_REQUEST_NULL);
        OK(MPI_Wait(&requests[way][0], MPI_STATUS_IGNORE));
    }
    check_sum(comm);
    for (int way = 0; way < WAYS; way++) {
        MPI_Comm_free(&comms[way]);
    }
}

SCENARIO(a_start_that_passes_us_by) {
#if HAS_PERSISTENT_CALLS
    int sum = rank;
    MPI_Request request;
    OK(MPI_Allreduce_init(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request));
    /* MPIs differ in whose handler gets the error of a request. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK(PMPI_Start(&request) != MPI_SUCCESS);
    CHECK(PMPI_Startall(1, &request) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    OK(MPI_Start(&request) ?: MPI_Wait(&request, MPI_STATUS_IGNORE) ?: MPI_Request_free(&request));
    CHECK(sum == 3);
#endif
}
