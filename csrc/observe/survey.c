#include "observe/survey.h"

#include <stdlib.h>
#include <string.h>

#include "mpi/outbox.h"
#include "observe/board.h"
#include "state/lock.h"

/* How long a monitor gets to answer. One that never gets the GIL gives up after half of this. */
static const int64_t TIME_FOR_STACKS = 400 * MILLISECOND, TIME_FOR_PROFILE = 2 * SECOND;
/* Of a host that has not answered, four times as many ranks are asked after each of these. */
static const int64_t TIME_BEFORE_ASKING_MORE = 100 * MILLISECOND;
static const int64_t SURVEYORS_ARE_RECENT_FOR = 3 * SECOND;

typedef struct {
    uint64_t survey;
    int32_t surveyor, claim, wishes;
} survey_query;

/* An answer is this, and then for each board an `answer_part` and its text. */
typedef struct {
    uint64_t survey, bytes;
    int32_t speaker;
} answer_header;

typedef struct {
    int32_t rank, is_fresh;
    uint64_t bytes;
} answer_part;

/* A query for which the monitors of this host are writing their boards. */
typedef struct open_query {
    survey_query query;
    int64_t deadline_ns;
    struct open_query *next;
    struct {
        hccl_board *board; /* NULL if it cannot be read. */
        uint32_t ticket;
    } neighbours[];
} open_query;

typedef struct arriving_answer {
    hccl_handle request;
    void *data;
    struct arriving_answer *next;
} arriving_answer;

typedef struct {
    char *text;
    bool is_fresh;
    bool owes_answer; /* It is not asked again, or its queries would pile up in MPI. */
    bool was_asked;
    int asked_on_host; /* In this round. It counts for a host's lowest rank. */
} surveyed_rank;

static struct {
    hccl_fabric *_Atomic fabric;
    const hccl_board_address *addresses;
    _Atomic int size;
    int local_size;
    open_query *open_queries;
} job;

static struct {
    survey_query query;
    surveyed_rank *ranks; /* Made on first use. */
    arriving_answer *arriving;
    int64_t next_round_ns;
    int asked_on_each_host;
    bool has_own_host;
} own;

int own_rank_in_job(void) { return own_board.header->rank; }

static bool is_local(int rank) {
    return job.addresses[rank].host == job.addresses[own_rank_in_job()].host;
}

void hccl_prepare_surveys(hccl_fabric *fabric, int size, const hccl_board_address *addresses) {
    engine_lock();
    job.fabric = fabric;
    job.addresses = addresses;
    job.size = size;
    for (int rank = 0; rank < size; rank++) {
        job.local_size += is_local(rank);
    }
    engine_unlock();
}

int job_size(void) { return job.size; }

hccl_fabric *job_fabric(void) { return job.fabric; }

/* ---- Speaking for this host ---- */

/* They are opened anew each time, since a host may have more ranks than the program can spare
   descriptors for good. */
static hccl_board *open_neighbour(int rank) {
    hccl_board *board = hccl_open_board(job.addresses[rank].pid, job.addresses[rank].descriptor);
    if (board && (board->header->job != own_board.header->job || board->header->rank != rank)) {
        close_board(board);
        return NULL;
    }
    return board;
}

static void note_surveyor(board_header *header, int claim) {
    if (claim >= 0 &&
        (claim <= header->surveyor || now_ns() - header->surveyed_ns > SURVEYORS_ARE_RECENT_FOR)) {
        header->surveyor = claim;
        header->surveyed_ns = now_ns();
    }
}

int hccl_recent_surveyor(void) {
    const board_header *header = own_board.header;
    bool is_recent =
        header->surveyed_ns && now_ns() - header->surveyed_ns < SURVEYORS_ARE_RECENT_FOR;
    return is_recent ? header->surveyor : -1;
}

void hccl_announce_failure(void) {
    for (int rank = 0; rank < job.size; rank++) {
        hccl_board *board = is_local(rank) ? open_neighbour(rank) : NULL;
        if (board) {
            board->header->is_failing = true;
            close_board(board);
        }
    }
}

static void accept_query(const survey_query *query) {
    open_query *it = calloc(1, sizeof *it + job.local_size * sizeof *it->neighbours);
    if (!it) {
        return;
    }
    int64_t patience = query->wishes & HCCL_WANTS_PROFILE ? TIME_FOR_PROFILE : TIME_FOR_STACKS;
    *it = (open_query){*query, now_ns() + patience, job.open_queries};
    job.open_queries = it;
    for (int rank = 0, index = 0; rank < job.size; index += is_local(rank++)) {
        hccl_board *board = is_local(rank) ? open_neighbour(rank) : NULL;
        if (board) {
            note_surveyor(board->header, query->claim);
            it->neighbours[index].board = board;
            it->neighbours[index].ticket = hccl_ask_board(board, query->wishes);
        }
    }
}

static bool is_fresh(const open_query *it, int index) {
    return hccl_board_has_answered(it->neighbours[index].board, it->neighbours[index].ticket);
}

static bool is_ready(const open_query *it) {
    bool all_have_written = true;
    for (int i = 0; i < job.local_size; i++) {
        all_have_written &= !it->neighbours[i].board || is_fresh(it, i);
    }
    return all_have_written || now_ns() > it->deadline_ns;
}

/* It leaves out the boards that another speaker has sent. Returns NULL without memory. */
static answer_header *make_answer(const open_query *it) {
    answer_header *answer = calloc(1, sizeof *answer);
    size_t bytes = sizeof *answer;
    for (int i = 0; answer && i < job.local_size; i++) {
        hccl_board *board = it->neighbours[i].board;
        uint64_t survey = it->query.survey;
        if (!board || atomic_exchange(&board->header->sent_in_survey, survey) == survey) {
            continue;
        }
        answer_part part = {board->header->rank, is_fresh(it, i), 0};
        char *text = hccl_read_board(board);
        part.bytes = text ? strlen(text) : 0;
        char *grown = text ? realloc(answer, bytes + sizeof part + part.bytes) : NULL;
        if (grown) {
            memcpy(grown + bytes, &part, sizeof part);
            memcpy(grown + bytes + sizeof part, text, part.bytes);
            bytes += sizeof part + part.bytes;
            answer = (answer_header *)grown;
        }
        free(text);
    }
    if (answer) {
        *answer = (answer_header){it->query.survey, bytes, own_rank_in_job()};
    }
    return answer;
}

static void read_answer(const answer_header *answer) {
    own.ranks[answer->speaker].owes_answer = false;
    const char *next = (const char *)(answer + 1), *end = (const char *)answer + answer->bytes;
    for (answer_part part; answer->survey == own.query.survey && next < end;) {
        memcpy(&part, next, sizeof part);
        free(own.ranks[part.rank].text);
        own.ranks[part.rank].text = strndup(next + sizeof part, part.bytes);
        own.ranks[part.rank].is_fresh = part.is_fresh;
        next += sizeof part + part.bytes;
    }
}

static void answer_ready_queries(bool may_call_mpi) {
    for (open_query **link = &job.open_queries, *it; (it = *link);) {
        bool is_own = it->query.surveyor == own_rank_in_job();
        if (!(is_own || may_call_mpi) || !is_ready(it)) {
            link = &it->next;
            continue;
        }
        answer_header *answer = make_answer(it);
        if (answer && is_own) {
            read_answer(answer);
            own.has_own_host |= it->query.survey == own.query.survey;
        } else if (answer) {
            outbox_send(job.fabric->control, it->query.surveyor, HCCL_SURVEY_ANSWER, answer,
                        answer->bytes, false, NULL);
        }
        for (int i = 0; i < job.local_size; i++) {
            if (it->neighbours[i].board) {
                close_board(it->neighbours[i].board);
            }
        }
        *link = it->next;
        free(answer);
        free(it);
    }
}

/* ---- Surveying ---- */

/* A long answer moves only while its sender calls MPI, so it is never waited for. */
static void collect_answers(void) {
    for (arriving_answer next = {0};
         !mpi_take(MPI_ANY, HCCL_SURVEY_ANSWER, job.fabric->control, &next.data, &next.request) &&
         next.data;) {
        arriving_answer *kept = malloc(sizeof *kept);
        if (kept) {
            next.next = own.arriving;
            *(own.arriving = kept) = next;
        }
    }
    for (arriving_answer **link = &own.arriving, *it; (it = *link);) {
        bool has_arrived;
        int error = mpi_test(&it->request, &has_arrived);
        if (!has_arrived) {
            link = &it->next;
            continue;
        }
        if (!error) {
            read_answer(it->data);
        }
        *link = it->next;
        free(it->data);
        free(it);
    }
}

bool serve_surveys(void) {
    engine_lock();
    for (void *query;
         job.size > 1 && !mpi_take(MPI_ANY, HCCL_SURVEY_QUERY, job.fabric->control, &query, NULL) &&
         query;
         free(query)) {
        accept_query(query);
    }
    answer_ready_queries(true);
    if (own.ranks) {
        collect_answers();
    }
    bool is_due = job.open_queries;
    engine_unlock();
    return is_due;
}

void hccl_begin_survey(int wishes, int claim) {
    engine_lock();
    if (own.ranks || (own.ranks = calloc(job.size, sizeof *own.ranks))) {
        for (int rank = 0; rank < job.size; rank++) {
            free(own.ranks[rank].text);
            own.ranks[rank] = (surveyed_rank){.owes_answer = own.ranks[rank].owes_answer};
        }
        own.query =
            (survey_query){mix(now_ns(), own_rank_in_job()), own_rank_in_job(), claim, wishes};
        own.next_round_ns = own.has_own_host = 0;
        own.asked_on_each_host = 1;
        accept_query(&own.query);
    }
    engine_unlock();
}

/* This host is asked too if some of its boards cannot be read from here. */
static void ask_hosts(void) {
    for (int rank = 0; rank < job.size; rank++) {
        surveyed_rank *it = &own.ranks[rank], *host = &own.ranks[job.addresses[rank].host];
        it->asked_on_host = 0;
        if (!it->text && !it->owes_answer && !it->was_asked && rank != own_rank_in_job() &&
            job.addresses[rank].descriptor >= 0 && (own.has_own_host || !is_local(rank)) &&
            host->asked_on_host++ < own.asked_on_each_host) {
            it->was_asked = it->owes_answer =
                outbox_send(job.fabric->control, rank, HCCL_SURVEY_QUERY, &own.query,
                            sizeof own.query, false, NULL);
        }
    }
    own.asked_on_each_host = smaller(4 * (int64_t)own.asked_on_each_host, job.size);
    own.next_round_ns = now_ns() + TIME_BEFORE_ASKING_MORE;
}

bool hccl_advance_survey(bool may_call_mpi) {
    engine_lock();
    may_call_mpi ? (void)serve_surveys() : answer_ready_queries(false);
    if (own.ranks && may_call_mpi && now_ns() >= own.next_round_ns) {
        ask_hosts();
    }
    bool is_over = !own.ranks || own.has_own_host;
    for (int rank = 0; own.ranks && may_call_mpi && rank < job.size; rank++) {
        is_over &= own.ranks[rank].text || job.addresses[rank].descriptor < 0;
    }
    engine_unlock();
    return is_over;
}

char *hccl_surveyed_board(int rank, bool *is_fresh) {
    engine_lock();
    surveyed_rank found = own.ranks ? own.ranks[rank] : (surveyed_rank){0};
    char *text = found.text ? strdup(found.text) : NULL;
    engine_unlock();
    *is_fresh = found.is_fresh;
    return text;
}
