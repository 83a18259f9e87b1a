/* Runs every collective in every form through MPI_* and through PMPI_*, and compares all bytes.
   With the argument "threads" it asks for MPI_THREAD_MULTIPLE. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 8, ROOM = 1 << 20 };
enum { BLOCKING, NONBLOCKING, PERSISTENT };

static int rank, size, form, calls;
static int input[ROOM], ours[ROOM], theirs[ROOM], used;

static void require(int holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "rank %d, line %d, form %d: %s\n", rank, line, form, what);
        MPI_Abort(MPI_COMM_WORLD, 9);
    }
}
#define REQUIRE(condition) require(condition, #condition, __LINE__)

static void fill(void) {
    for (int i = 0; i < used; i++) {
        input[i] = (i * 7 + rank * 13 + calls) % 101;
        ours[i] = theirs[i] = (i + rank) % 89;
    }
}

/* Each way to complete a request gets its turn, beside a null request and one of MPI's. */
static void complete(MPI_Request *request) {
    MPI_Request all[3] = {MPI_REQUEST_NULL, *request};
    MPI_Status statuses[3];
    int flag = 0, index = 0, count = 0, indices[3];
    MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &all[2]);
    switch (calls % 9) {
    case 0: MPI_Wait(&all[1], MPI_STATUS_IGNORE); break;
    case 1: while (!flag) MPI_Test(&all[1], &flag, statuses); break;
    case 2: MPI_Waitall(3, all, MPI_STATUSES_IGNORE); break;
    case 3: while (!flag) MPI_Testall(3, all, &flag, statuses); break;
    case 4: while (index != MPI_UNDEFINED) MPI_Waitany(3, all, &index, statuses); break;
    case 5: while (!flag || index != 1) MPI_Testany(3, all, &index, &flag, statuses); break;
    case 6: while (count != MPI_UNDEFINED) MPI_Waitsome(3, all, &count, indices, statuses); break;
    case 7: while (count != MPI_UNDEFINED) MPI_Testsome(3, all, &count, indices, statuses); break;
    case 8:
        while (!flag) MPI_Request_get_status(all[1], &flag, statuses);
        REQUIRE(!memcmp(ours, theirs, used * sizeof(int)));
        MPI_Wait(&all[1], statuses);
    }
    MPI_Wait(&all[2], MPI_STATUS_IGNORE);
    REQUIRE(all[1] == (form == PERSISTENT ? *request : MPI_REQUEST_NULL));
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define LAST_FORM PERSISTENT
#define MAKE_PERSISTENT(name, ...) MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request)
#else
#define LAST_FORM NONBLOCKING
#define MAKE_PERSISTENT(name, ...) abort()
#endif

/* The arguments name the output `out`. */
#define CHECK(name, nonblocking, ...)                          \
    do {                                                       \
        MPI_Request request;                                   \
        int *out = theirs;                                     \
        fill();                                                \
        PMPI_##name(__VA_ARGS__);                              \
        out = ours;                                            \
        if (form == BLOCKING) {                                \
            MPI_##name(__VA_ARGS__);                           \
        } else if (form == NONBLOCKING) {                      \
            MPI_##nonblocking(__VA_ARGS__, &request);          \
            complete(&request);                                \
        } else {                                               \
            MAKE_PERSISTENT(name, __VA_ARGS__);                \
            MPI_Startall(1, &request);                         \
            complete(&request);                                \
            MPI_Request_free(&request);                        \
        }                                                      \
        (void)out, calls++;                                    \
        REQUIRE(!memcmp(ours, theirs, used * sizeof(int)));    \
    } while (0)

/* Composes maps x -> a x + b, which does not commute. */
static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
    unsigned *first = left, *second = right;
    (void)type;
    for (int i = 0; i < 2 * *count; i += 2) {
        second[i + 1] += second[i] * first[i + 1];
        second[i] *= first[i];
    }
}

static void check_reductions(MPI_Comm comm, int n, MPI_Datatype type, MPI_Op op) {
    int counts[MOST_RANKS], root = size - 1;
    for (int i = 0; i < size; i++) {
        counts[i] = n * (i % 3);
    }
    for (int again = 0; again < 2; again++) {
        CHECK(Allreduce, Iallreduce, input, out, n, type, op, comm);
    }
    CHECK(Allreduce, Iallreduce, MPI_IN_PLACE, out, n, type, op, comm);
    CHECK(Reduce, Ireduce, input, rank == root ? out : NULL, n, type, op, root, comm);
    CHECK(Reduce, Ireduce, rank ? input : MPI_IN_PLACE, out, n, type, op, 0, comm);
    CHECK(Reduce_scatter_block, Ireduce_scatter_block, input, out, n, type, op, comm);
    CHECK(Reduce_scatter, Ireduce_scatter, input, out, counts, type, op, comm);
    CHECK(Scan, Iscan, input, out, n, type, op, comm);
    CHECK(Exscan, Iexscan, input, rank ? out : out + used, n, type, op, comm);
}

/* Even ranks send through a datatype with gaps. */
static void check_moves(MPI_Comm comm, int n, MPI_Datatype spaced) {
    MPI_Datatype type = rank % 2 ? MPI_INT : spaced, types[MOST_RANKS], ints[MOST_RANKS];
    int counts[MOST_RANKS], pairs[MOST_RANKS], places[MOST_RANKS], bytes[MOST_RANKS];
    for (int i = 0; i < size; i++) {
        counts[i] = n * (i % 2 + 1) - i, pairs[i] = n * ((i + rank) % 3);
        counts[i] *= counts[i] > 0;
        places[i] = 2 * n * (size - 1 - i), bytes[i] = 2 * places[i] * sizeof(int);
        types[i] = (i + rank) % 2 ? spaced : MPI_INT, ints[i] = MPI_INT;
    }
    int root = size / 2, own = counts[rank];
    CHECK(Barrier, Ibarrier, comm);
    CHECK(Bcast, Ibcast, out, n, type, root, comm);
    CHECK(Scatter, Iscatter, input, n, type, out, n, MPI_INT, root, comm);
    CHECK(Scatter, Iscatter, input, n, type, rank ? out : MPI_IN_PLACE, n, MPI_INT, 0, comm);
    CHECK(Scatterv, Iscatterv, input, rank == root ? counts : NULL, rank == root ? places : NULL,
          rank == root ? type : MPI_DATATYPE_NULL, out, own, MPI_INT, root, comm);
    CHECK(Gather, Igather, rank ? input : MPI_IN_PLACE, n, type, out, n, MPI_INT, 0, comm);
    CHECK(Gatherv, Igatherv, input, own, type, out, counts, places, MPI_INT, root, comm);
    CHECK(Allgather, Iallgather, input, n, type, out, n, MPI_INT, comm);
    CHECK(Allgather, Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, n, spaced, comm);
    CHECK(Allgatherv, Iallgatherv, input, own, type, out, counts, places, MPI_INT, comm);
    CHECK(Alltoall, Ialltoall, input, n, type, out, n, MPI_INT, comm);
    CHECK(Alltoall, Ialltoall, MPI_IN_PLACE, n, MPI_INT, out, n, MPI_INT, comm);
    CHECK(Alltoallv, Ialltoallv, input, pairs, places, type, out, pairs, places, MPI_INT, comm);
    CHECK(Alltoallw, Ialltoallw, input, pairs, bytes, types, out, pairs, bytes, ints, comm);
}

static void check_neighbors(MPI_Comm line, int n, MPI_Datatype spaced) {
    int counts[] = {n, n}, places[] = {2 * n, 0};
    MPI_Aint bytes[] = {0, 2 * n * sizeof(int)};
    MPI_Datatype types[] = {spaced, MPI_INT};
    CHECK(Neighbor_allgather, Ineighbor_allgather, input, n, spaced, out, n, MPI_INT, line);
    CHECK(Neighbor_allgatherv, Ineighbor_allgatherv, input, n, MPI_INT, out, counts, places,
          MPI_INT, line);
    CHECK(Neighbor_alltoall, Ineighbor_alltoall, input, n, MPI_INT, out, n, spaced, line);
    CHECK(Neighbor_alltoallv, Ineighbor_alltoallv, input, counts, places, MPI_INT, out, counts,
          places, MPI_INT, line);
    CHECK(Neighbor_alltoallw, Ineighbor_alltoallw, input, counts, bytes, types, out, counts, bytes,
          types, line);
}

static void check_large_counts(void) {
#if MPI_VERSION >= 4
    MPI_Count counts[MOST_RANKS];
    MPI_Aint places[MOST_RANKS];
    for (int i = 0; i < size; i++) {
        counts[i] = i + 1, places[i] = 9 * i;
    }
    fill();
    PMPI_Allgatherv_c(input, rank + 1, MPI_INT, theirs, counts, places, MPI_INT, MPI_COMM_WORLD);
    MPI_Allgatherv_c(input, rank + 1, MPI_INT, ours, counts, places, MPI_INT, MPI_COMM_WORLD);
    PMPI_Allreduce(MPI_IN_PLACE, theirs, 5, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    (rank ? MPI_Allreduce(MPI_IN_PLACE, ours, 5, MPI_INT, MPI_SUM, MPI_COMM_WORLD)
          : MPI_Allreduce_c(MPI_IN_PLACE, ours, 5, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    calls += 2;
    REQUIRE(!memcmp(ours, theirs, used * sizeof(int)));
#endif
}

/* The communicator, datatype and op are freed, and the ranks wait elsewhere, while it runs. */
static void check_a_call_that_outlives_its_arguments(void) {
    MPI_Comm comm;
    MPI_Datatype pair;
    MPI_Op op;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_Op_create(compose, 0, &op);
    fill();
    PMPI_Allreduce(input, theirs, 9, pair, op, comm);
    if (rank) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Iallreduce(input, ours, 9, pair, op, comm, &request);
    MPI_Op_free(&op), MPI_Type_free(&pair);
    for (int peer = 1; !rank && peer < size; peer++) {
        MPI_Send(NULL, 0, MPI_INT, peer, 0, MPI_COMM_WORLD);
    }
    if (rank) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD);
    }
    for (int peer = 1; !rank && peer < size; peer++) {
        MPI_Recv(NULL, 0, MPI_INT, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    calls++;
    REQUIRE(op == MPI_OP_NULL && !memcmp(ours, theirs, used * sizeof(int)));
}

static void check_and_free(MPI_Comm *comm) {
    if (*comm != MPI_COMM_NULL) {
        CHECK(Allgather, Iallgather, input, 2, MPI_INT, out, 2, MPI_INT, *comm);
        MPI_Comm_free(comm);
    }
}

static void check_constructors(MPI_Comm line) {
    MPI_Comm world = MPI_COMM_WORLD, made;
    MPI_Group group, some;
    MPI_Request request;
    int next = (rank + 1) % size, last = (rank + size - 1) % size, one = 1;
    MPI_Comm_group(world, &group), MPI_Group_excl(group, size > 1, (int[]){size - 1}, &some);
    MPI_Comm_dup_with_info(world, MPI_INFO_NULL, &made);
    check_and_free(&made);
    MPI_Comm_idup(world, &made, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_and_free(&made);
    MPI_Comm_split(world, rank == 1 ? MPI_UNDEFINED : 0, -rank, &made), check_and_free(&made);
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made);
    check_and_free(&made);
    MPI_Comm_create(world, some, &made), check_and_free(&made);
    if (rank < size - 1) {
        MPI_Comm_create_group(world, some, 5, &made), check_and_free(&made);
    }
    MPI_Cart_sub(line, &one, &made), check_and_free(&made);
    MPI_Dist_graph_create_adjacent(world, 1, &last, &one, 1, &next, &one, MPI_INFO_NULL, 0, &made);
    check_and_free(&made);
    MPI_Comm_dup(MPI_COMM_SELF, &made), check_and_free(&made);
}

int main(int argc, char **argv) {
    int provided;
    argc > 1 ? MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided) : MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm line;
    MPI_Datatype spaced, pair;
    MPI_Op ordered;
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, (int[]){0}, 0, &line);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_Op_create(compose, 0, &ordered);
    for (form = BLOCKING; form <= (argc > 1 ? LAST_FORM : BLOCKING); form++) {
        for (int n = 3; n < 10000; n *= 3000) {
            used = 6 * n * (size + 1);
            check_reductions(MPI_COMM_WORLD, n, MPI_INT, MPI_SUM);
            check_reductions(line, n, MPI_2INT, MPI_MAXLOC);
            check_reductions(line, n, pair, ordered);
            check_moves(MPI_COMM_WORLD, n, spaced);
            check_neighbors(line, n, spaced);
        }
    }
    form = BLOCKING;
    check_large_counts();
    check_constructors(line);
    check_a_call_that_outlives_its_arguments();
    if (rank == 0) {
        printf("%d calls were right\n", calls);
    }
    return MPI_Finalize();
}
