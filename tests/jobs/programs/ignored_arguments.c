/* Arguments that MPI ignores on a rank are null there, or wild. */
#include <stdint.h>

#include "staging.h"

#define BUFFER ((void *)junk)
#define COUNT (junk ? -7 : 0)
#define COUNTS ((int *)junk)
#define TYPE (junk ? (MPI_Datatype)junk : MPI_DATATYPE_NULL)
#define TYPES ((MPI_Datatype *)junk)
#define AT_ROOT(there, elsewhere) (rank == root ? (there) : (elsewhere))

static const int ONES[SIZE] = {1, 1, 1}, PLACES[SIZE] = {0, 1, 2};
static uintptr_t junk;
static enum { BLOCKING, NONBLOCKING, PERSISTENT } form;
static MPI_Request request;

#if HAS_PERSISTENT_CALLS
#define FORMS 3
#define RUN_PERSISTENT(name, ...)                                                \
    (MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request) ?: MPI_Start(&request) \
         ?: MPI_Wait(&request, MPI_STATUS_IGNORE) ?: MPI_Request_free(&request))
#else
#define FORMS 2
#define RUN_PERSISTENT(...) MPI_ERR_OTHER
#endif

#define CALL(name, nonblocking, ...)                                                     \
    OK(form == BLOCKING      ? MPI_##name(__VA_ARGS__)                                   \
       : form == NONBLOCKING ? MPI_##nonblocking(__VA_ARGS__, &request)                  \
                                   ?: MPI_Wait(&request, MPI_STATUS_IGNORE)              \
                             : RUN_PERSISTENT(name, __VA_ARGS__))

/* `base` differs from turn to turn, so a call that meets the wrong one gives a wrong value. */
static void in_every_way(void (*calls)(MPI_Comm, int base), MPI_Comm comm) {
    int base = 0;
    for (form = BLOCKING; form < FORMS; form++) {
        for (junk = 0; junk <= 0x1230; junk += 0x1230) {
            calls(comm, base += 10);
        }
    }
}

static int counts_up(const int *values, int first, int step) {
    return values[0] == first && values[1] == first + step && values[2] == first + 2 * step;
}

static void exscan(MPI_Comm comm, int base) {
    int sum = -1;
    CALL(Exscan, Iexscan, &base, rank ? &sum : BUFFER, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == (rank ? rank * base : -1));
}

SCENARIO(the_first_rank_of_an_exscan) { in_every_way(exscan, comm); }

static void rooted(MPI_Comm comm, int base) {
    int root = base / 10 % SIZE, own = base + rank, sum = 0, all[SIZE] = {0}, other[SIZE] = {0};
    CALL(Reduce, Ireduce, &own, AT_ROOT(&sum, BUFFER), 1, MPI_INT, MPI_SUM, root, comm);
    CALL(Gather, Igather, &own, 1, MPI_INT, AT_ROOT(all, BUFFER), AT_ROOT(1, COUNT),
         AT_ROOT(MPI_INT, TYPE), root, comm);
    CALL(Gatherv, Igatherv, &own, 1, MPI_INT, AT_ROOT(other, BUFFER), AT_ROOT(ONES, COUNTS),
         AT_ROOT(PLACES, COUNTS), AT_ROOT(MPI_INT, TYPE), root, comm);
    CHECK(AT_ROOT(sum == 3 * base + 3 && counts_up(all, base, 1) && counts_up(other, base, 1), 1));
    int first = 0, second = 0;
    CALL(Scatter, Iscatter, AT_ROOT(all, BUFFER), AT_ROOT(1, COUNT), AT_ROOT(MPI_INT, TYPE), &first,
         1, MPI_INT, root, comm);
    CALL(Scatterv, Iscatterv, AT_ROOT(all, BUFFER), AT_ROOT(ONES, COUNTS), AT_ROOT(PLACES, COUNTS),
         AT_ROOT(MPI_INT, TYPE), &second, 1, MPI_INT, root, comm);
    CHECK(first == own && second == own);
}

SCENARIO(ranks_other_than_the_root) { in_every_way(rooted, comm); }

static void root_in_place(MPI_Comm comm, int base) {
    int root = base / 10 % SIZE, own = base + rank, all[SIZE] = {0}, other[SIZE] = {0};
    all[rank] = other[rank] = own;
#define OWN(value) AT_ROOT(MPI_IN_PLACE, value), AT_ROOT(COUNT, 1), AT_ROOT(TYPE, MPI_INT)
    CALL(Gather, Igather, OWN(&own), all, 1, MPI_INT, root, comm);
    CALL(Gatherv, Igatherv, OWN(&own), other, ONES, PLACES, MPI_INT, root, comm);
    CHECK(AT_ROOT(counts_up(all, base, 1) && counts_up(other, base, 1), 1));
    int first = 0, second = 0;
    CALL(Scatter, Iscatter, all, 1, MPI_INT, OWN(&first), root, comm);
    CALL(Scatterv, Iscatterv, all, ONES, PLACES, MPI_INT, OWN(&second), root, comm);
    CHECK(AT_ROOT(counts_up(all, base, 1), first == own && second == own));
}

SCENARIO(a_root_in_place) { in_every_way(root_in_place, comm); }

static void all_in_place(MPI_Comm comm, int base) {
    int all[SIZE] = {0}, other[SIZE] = {0}, bytes[SIZE] = {0, sizeof(int), 2 * sizeof(int)};
    MPI_Datatype types[SIZE] = {MPI_INT, MPI_INT, MPI_INT};
    all[rank] = other[rank] = base + rank;
    CALL(Allgather, Iallgather, MPI_IN_PLACE, COUNT, TYPE, all, 1, MPI_INT, comm);
    CALL(Allgatherv, Iallgatherv, MPI_IN_PLACE, COUNT, TYPE, other, ONES, PLACES, MPI_INT, comm);
    CHECK(counts_up(all, base, 1) && counts_up(other, base, 1));
    CALL(Alltoall, Ialltoall, MPI_IN_PLACE, COUNT, TYPE, all, 1, MPI_INT, comm);
    CHECK(counts_up(all, base + rank, 0));
    CALL(Alltoallv, Ialltoallv, MPI_IN_PLACE, COUNTS, COUNTS, TYPE, all, ONES, PLACES, MPI_INT,
         comm);
    CHECK(counts_up(all, base, 1));
    CALL(Alltoallw, Ialltoallw, MPI_IN_PLACE, COUNTS, COUNTS, TYPES, all, ONES, bytes, types, comm);
    CHECK(counts_up(all, base + rank, 0));
}

SCENARIO(all_ranks_in_place) { in_every_way(all_in_place, comm); }

static void empty_block(MPI_Comm comm, int base) {
    int counts[SIZE] = {1, 0, 1}, own = base + rank, all[SIZE] = {0}, sum = 0;
    CALL(Allgatherv, Iallgatherv, rank == 1 ? BUFFER : &own, counts[rank], MPI_INT, all, counts,
         PLACES, MPI_INT, comm);
    CHECK(all[0] == base && all[1] == 0 && all[2] == base + 2);
    CALL(Reduce_scatter, Ireduce_scatter, all, rank == 1 ? BUFFER : &sum, counts, MPI_INT, MPI_SUM,
         comm);
    CHECK(sum == (rank ? 0 : 3 * base));
}

SCENARIO(the_buffer_of_an_empty_block) { in_every_way(empty_block, comm); }

/* Rank 0 sends to rank 1, and rank 2 has no neighbour. */
static void one_edge(MPI_Comm graph, int base) {
    int found = 0, other = 0;
#define IF(who, value, elsewhere) (rank == who ? (value) : (elsewhere))
    CALL(Neighbor_alltoallv, Ineighbor_alltoallv, IF(0, &base, BUFFER), IF(0, ONES, COUNTS),
         IF(0, PLACES, COUNTS), MPI_INT, IF(1, &found, BUFFER), IF(1, ONES, COUNTS),
         IF(1, PLACES, COUNTS), MPI_INT, graph);
    MPI_Aint start = 0;
    MPI_Datatype type = MPI_INT;
    CALL(Neighbor_alltoallw, Ineighbor_alltoallw, IF(0, &base, BUFFER), IF(0, ONES, COUNTS),
         IF(0, &start, BUFFER), IF(0, &type, TYPES), IF(1, &other, BUFFER), IF(1, ONES, COUNTS),
         IF(1, &start, BUFFER), IF(1, &type, TYPES), graph);
    CHECK(found == IF(1, base, 0) && other == found);
}

SCENARIO(lists_for_no_neighbours) {
    MPI_Comm graph;
    OK(MPI_Dist_graph_create_adjacent(comm, rank == 1, &PLACES[0], ONES, rank == 0, &PLACES[1],
                                      ONES, MPI_INFO_NULL, 0, &graph));
    in_every_way(one_edge, graph);
    MPI_Comm_free(&graph);
}
