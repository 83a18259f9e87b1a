/* Times MPI_* against PMPI_* in turns, under `hccl-mpi run`. See docs/benchmark.md. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALLREDUCE, REDUCE, BCAST, ALLGATHER, SCATTER, ALLTOALL, PING_PONG };
static const char *const NAMES[] = {"Allreduce", "Reduce",  "Bcast",
                                    "Allgather", "Scatter", "Alltoall"};
static const int SIZES[] = {32, 1 << 10, 32 << 10, 256 << 10, 4 << 20};
enum { SIZE_COUNT = sizeof SIZES / sizeof *SIZES, MOST_ROUNDS = 1001, ROOM = 8 << 20 };
static const double SECONDS_FOR_A_CELL = 0.25, SHORT_SAMPLE = 200e-6;

static int rank, size;
static float *input, *output;

#define EITHER(name, ...) (is_ours ? MPI_##name(__VA_ARGS__) : PMPI_##name(__VA_ARGS__))

static void ping_pong(int is_ours) {
    MPI_Request request;
    for (int sender = 0; sender < 2 && rank < 2; sender++) {
        if (rank == sender) {
            MPI_Isend(input, 2, MPI_FLOAT, !rank, 0, MPI_COMM_WORLD, &request);
        } else {
            MPI_Irecv(output, 2, MPI_FLOAT, !rank, 0, MPI_COMM_WORLD, &request);
        }
        EITHER(Wait, &request, MPI_STATUS_IGNORE);
    }
}

/* `bytes` counts the blocks of all ranks. */
static void call(int kind, int is_ours, int bytes, int root) {
    int all = bytes / sizeof(float), block = all > size ? all / size : 1;
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Datatype type = MPI_FLOAT;
    switch (kind) {
    case ALLREDUCE: EITHER(Allreduce, input, output, all, type, MPI_SUM, comm); break;
    case REDUCE: EITHER(Reduce, input, output, all, type, MPI_SUM, root, comm); break;
    case BCAST: EITHER(Bcast, input, all, type, root, comm); break;
    case ALLGATHER: EITHER(Allgather, input, block, type, output, block, type, comm); break;
    case SCATTER: EITHER(Scatter, input, block, type, output, block, type, root, comm); break;
    case ALLTOALL: EITHER(Alltoall, input, block, type, output, block, type, comm); break;
    default: ping_pong(is_ours);
    }
}

/* The slowest rank's time. The root moves on with each call, and the input is written first. */
static double sample(int kind, int is_ours, int bytes, int calls) {
    memset(input, 0, bytes);
    PMPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (int i = 0; i < calls; i++) {
        call(kind, is_ours, bytes, i % size);
    }
    seconds += MPI_Wtime();
    PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int compare(const void *one, const void *other) {
    double first = *(const double *)one, second = *(const double *)other;
    return (first > second) - (first < second);
}

/* MPI's median time over ours. */
static double speed_up(int kind, int bytes) {
    static double times[2][MOST_ROUNDS];
    int rounds = 0;
    sample(kind, 0, bytes, size), sample(kind, 1, bytes, size);
    int is_short = sample(kind, 0, bytes, size) < SHORT_SAMPLE, calls = is_short ? 16 * size : size;
    for (double spent = 0; rounds < 5 || (spent < SECONDS_FOR_A_CELL && rounds < MOST_ROUNDS);) {
        for (int turn = 0; turn < 2; turn++) {
            int is_ours = (turn + rounds) % 2;
            spent += times[is_ours][rounds] = sample(kind, is_ours, bytes, calls);
        }
        rounds++;
    }
    qsort(times[0], rounds, sizeof(double), compare);
    qsort(times[1], rounds, sizeof(double), compare);
    return times[0][rounds / 2] / times[1][rounds / 2];
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    input = calloc(1, ROOM), output = calloc(1, ROOM);
    FILE *table = rank ? fopen("/dev/null", "w") : stdout;
    double logarithms = 0;
    fprintf(table, "%-10s", "bytes");
    for (int i = 0; i < SIZE_COUNT; i++) {
        fprintf(table, "%9d", SIZES[i]);
    }
    for (int kind = ALLREDUCE; kind < PING_PONG; kind++) {
        fprintf(table, "\n%-10s", NAMES[kind]);
        for (int i = 0; i < SIZE_COUNT; i++) {
            double gain = speed_up(kind, SIZES[i]);
            logarithms += log(gain);
            fprintf(table, "%9.2f", gain);
        }
    }
    fprintf(table, "\ngeometric mean %.2f\n", exp(logarithms / (PING_PONG * SIZE_COUNT)));
    fprintf(table, "ping-pong through our Wait %.2f\n", speed_up(PING_PONG, 8));
    return MPI_Finalize();
}
