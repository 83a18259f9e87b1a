/* Times MPI_* against PMPI_* in turns, under `hccl-mpi run`. See docs/benchmark.md. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALLREDUCE, REDUCE, BCAST, ALLGATHER, SCATTER, ALLTOALL, COLLECTIVE_COUNT };
enum { PING_PONG = COLLECTIVE_COUNT, REQUEST_PING_PONG, SENDRECV, WAITALL, FLUSH, FENCE };
enum { SHORT_LIVED_COMM = FENCE + 1, SPARSE_EXCHANGE };
static const char *const NAMES[] = {
    "Allreduce", "Reduce", "Bcast", "Allgather", "Scatter", "Alltoall",
    "Send, Recv", "Isend, Irecv, Wait", "Sendrecv", "Irecv, Isend, Waitall",
    "Put, Win_flush", "Put, Win_fence",
    "Dup, 3 calls, Free", "Issend, Iprobe, Ibarrier"};
enum { SIZE_COUNT = 5, MOST_ROUNDS = 1001, ROOM = 8 << 20, MESSAGES_IN_A_SAMPLE = 100 };
static const int COLLECTIVE_SIZES[SIZE_COUNT] = {32, 1 << 10, 32 << 10, 256 << 10, 4 << 20};
static const int MESSAGE_SIZES[SIZE_COUNT] = {8, 512, 8 << 10, 128 << 10, 4 << 20};
static const int PATTERN_SIZES[SIZE_COUNT] = {8, 64, 512, 4 << 10, 32 << 10};
static const double SECONDS_FOR_A_CELL = 0.25, SHORT_SAMPLE = 200e-6;

static int rank, size;
static float *input, *output;
static MPI_Win window;

#define EITHER(name, ...) (is_ours ? MPI_##name(__VA_ARGS__) : PMPI_##name(__VA_ARGS__))

static void ping_pong(int kind, int is_ours, int bytes) {
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Request request;
    int partner = rank ^ 1;
    for (int sender = 0; sender < 2 && partner < size; sender++) {
        if (kind == PING_PONG && rank % 2 == sender) {
            EITHER(Send, input, bytes, MPI_BYTE, partner, 0, comm);
        } else if (kind == PING_PONG) {
            EITHER(Recv, output, bytes, MPI_BYTE, partner, 0, comm, MPI_STATUS_IGNORE);
        } else {
            rank % 2 == sender ? EITHER(Isend, input, bytes, MPI_BYTE, partner, 0, comm, &request)
                               : EITHER(Irecv, output, bytes, MPI_BYTE, partner, 0, comm, &request);
            EITHER(Wait, &request, MPI_STATUS_IGNORE);
        }
    }
}

static void pass_round_ring(int kind, int is_ours, int bytes) {
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Request requests[2];
    int left = (rank ?: size) - 1, right = rank + 1 < size ? rank + 1 : 0;
    if (kind == SENDRECV) {
        EITHER(Sendrecv, input, bytes, MPI_BYTE, right, 0, output, bytes, MPI_BYTE, left, 0, comm,
               MPI_STATUS_IGNORE);
    } else if (kind == WAITALL) {
        EITHER(Irecv, output, bytes, MPI_BYTE, left, 0, comm, &requests[0]);
        EITHER(Isend, input, bytes, MPI_BYTE, right, 0, comm, &requests[1]);
        EITHER(Waitall, 2, requests, MPI_STATUSES_IGNORE);
    } else {
        PMPI_Put(input, bytes, MPI_BYTE, right, 0, bytes, MPI_BYTE, window);
        kind == FLUSH ? EITHER(Win_flush, right, window) : EITHER(Win_fence, 0, window);
    }
}

/* What a library does that duplicates its caller's communicator in every call. */
static void use_a_duplicate(int is_ours, int bytes, int root) {
    MPI_Comm comm;
    EITHER(Comm_dup, MPI_COMM_WORLD, &comm);
    EITHER(Allreduce, input, output, bytes / sizeof(float), MPI_FLOAT, MPI_SUM, comm);
    EITHER(Bcast, input, bytes, MPI_BYTE, root, comm);
    EITHER(Barrier, comm);
    EITHER(Comm_free, &comm);
}

/* No rank knows who sends to it. Each joins a barrier once its own messages have been received. */
static void exchange_sparsely(int is_ours, int bytes) {
    static int tag; /* A rank may be one exchange ahead of another. */
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Request sends[2], barrier;
    tag = !tag;
    for (int i = 0; i < 2; i++) {
        EITHER(Issend, input, bytes, MPI_BYTE, (rank + 1 + i) % size, tag, comm, &sends[i]);
    }
    for (int has_sent = 0, is_over = 0, has_come; !is_over;) {
        MPI_Status status;
        EITHER(Iprobe, MPI_ANY_SOURCE, tag, comm, &has_come, &status);
        if (has_come) {
            EITHER(Recv, output, bytes, MPI_BYTE, status.MPI_SOURCE, tag, comm, MPI_STATUS_IGNORE);
        }
        if (has_sent) {
            EITHER(Test, &barrier, &is_over, MPI_STATUS_IGNORE);
        } else if (EITHER(Testall, 2, sends, &has_sent, MPI_STATUSES_IGNORE), has_sent) {
            EITHER(Ibarrier, comm, &barrier);
        }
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
    case PING_PONG:
    case REQUEST_PING_PONG: ping_pong(kind, is_ours, bytes); break;
    case SHORT_LIVED_COMM: use_a_duplicate(is_ours, bytes, root); break;
    case SPARSE_EXCHANGE: exchange_sparsely(is_ours, bytes); break;
    default: pass_round_ring(kind, is_ours, bytes);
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
    int calls = sample(kind, 0, bytes, size) >= SHORT_SAMPLE ? size
                : kind < COLLECTIVE_COUNT || bytes > 8 << 10 ? 16 * size
                                                             : MESSAGES_IN_A_SAMPLE;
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

static void print_sizes(FILE *table, const int *sizes) {
    fprintf(table, "%-25s", "bytes");
    for (int i = 0; i < SIZE_COUNT; i++) {
        fprintf(table, "%9d", sizes[i]);
    }
    fputc('\n', table);
}

/* Returns the sum of the speed-ups' logarithms. */
static double print_row(FILE *table, int kind, const int *sizes) {
    double logarithms = 0;
    fprintf(table, "%-25s", NAMES[kind]);
    for (int i = 0; i < SIZE_COUNT; i++) {
        double gain = speed_up(kind, sizes[i]);
        logarithms += log(gain);
        fprintf(table, "%9.2f", gain);
    }
    fputc('\n', table);
    return logarithms;
}

static void race_collectives(FILE *table) {
    double logarithms = 0;
    print_sizes(table, COLLECTIVE_SIZES);
    for (int kind = 0; kind < COLLECTIVE_COUNT; kind++) {
        logarithms += print_row(table, kind, COLLECTIVE_SIZES);
    }
    fprintf(table, "geometric mean %.2f\n", exp(logarithms / (COLLECTIVE_COUNT * SIZE_COUNT)));
}

static void race_messages(FILE *table) {
    void *memory;
    print_sizes(table, MESSAGE_SIZES);
    for (int kind = PING_PONG; kind < FLUSH; kind++) {
        print_row(table, kind, MESSAGE_SIZES);
    }
    MPI_Win_allocate(ROOM, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_lock_all(0, window);
    print_row(table, FLUSH, MESSAGE_SIZES);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_fence(0, window);
    print_row(table, FENCE, MESSAGE_SIZES);
    MPI_Win_free(&window);
}

static void race_patterns(FILE *table) {
    print_sizes(table, PATTERN_SIZES);
    print_row(table, SHORT_LIVED_COMM, PATTERN_SIZES);
    print_row(table, SPARSE_EXCHANGE, PATTERN_SIZES);
}

int main(int count, char **words) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    input = malloc(ROOM), output = malloc(ROOM);
    for (size_t i = 0; i < ROOM / sizeof *input; i++) {
        input[i] = output[i] = 1; /* Pages that were never written would all be one page. */
    }
    FILE *table = rank ? fopen("/dev/null", "w") : stdout;
    const char *suite = count > 1 ? words[1] : "collectives";
    if (!strcmp(suite, "collectives")) {
        race_collectives(table);
    } else if (!strcmp(suite, "messages")) {
        race_messages(table);
    } else if (!strcmp(suite, "patterns")) {
        race_patterns(table);
    } else {
        fprintf(table, "the suite is %s, expected collectives, messages or patterns\n", suite);
        MPI_Finalize();
        return 2;
    }
    return MPI_Finalize();
}
