#include "daemon/device/host/workers.h"

#include "proto/resources.h"

#include <errno.h>
#include <stdlib.h>

/* ---- How a worker shares its core with the loop, with clients and with whatever else the machine runs ---- */

enum {
    YIELD_PERIOD_NS = 50000,
    MAX_YIELD_CREDIT_NS = 10000000,
    /* Long enough for a Python client to read a reply and send its next request. */
    LINGER_NS = 200000,
    /* A yield this long went to a busy process, and the core then counts as crowded for a while. */
    LONG_YIELD_NS = 1000000,
    CROWDED_NS = 100000000,
};

/* What one thread has learnt from its yields. */
typedef struct {
    int64_t last_ns, credit_ns, crowded_until_ns;
} core_yielder;

/* Returns the time that others took. */
static int64_t yield(core_yielder *y, int64_t now_ns) {
    sched_yield();
    const int64_t lost_ns = (int64_t)uv_hrtime() - now_ns;
    if (lost_ns > LONG_YIELD_NS)
        y->crowded_until_ns = now_ns + lost_ns + CROWDED_NS;
    return lost_ns;
}

/* Yielding lets the loop and its clients run on a full machine. But a busy process keeps the core for a whole time
 * slice, and giving it one after every chunk makes an op ten times slower. So the time lost to yields is paid from a
 * credit, which grows by half of the time between them. */
static void core_yield_if_due(core_yielder *y) {
    const int64_t now_ns = (int64_t)uv_hrtime(), credit_ns = y->credit_ns + (now_ns - y->last_ns) / 2;
    if (now_ns - y->last_ns < YIELD_PERIOD_NS || credit_ns < 0)
        return;
    const int64_t lost_ns = yield(y, now_ns);
    y->last_ns = now_ns + lost_ns;
    y->credit_ns = (credit_ns < MAX_YIELD_CREDIT_NS ? credit_ns : MAX_YIELD_CREDIT_NS) - lost_ns;
}

/* A core that has gone idle takes about 50 µs to wake, and the worker, the loop and the client would each pay that.
 * So the worker stays awake for a while, until *counter is no longer `seen`, unless the core has lately been crowded.
 */
static void core_linger(core_yielder *y, const atomic_uint *counter, unsigned seen) {
    int64_t now_ns = (int64_t)uv_hrtime();
    const int64_t end_ns = now_ns + LINGER_NS;
    while (*counter == seen && now_ns < end_ns && now_ns >= y->crowded_until_ns)
        now_ns += yield(y, now_ns);
}

int core_avoid(const cpu_set_t *taken) {
    int core = sched_getcpu();
    cpu_set_t allowed, vacant;
    if (!CPU_ISSET((size_t)core, taken) || sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return core;
    CPU_AND(&vacant, &allowed, taken);
    CPU_XOR(&vacant, &allowed, &vacant);
    if (CPU_COUNT(&vacant) > 0 && sched_setaffinity(0, sizeof vacant, &vacant) == 0) {
        core = sched_getcpu();
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
    return core;
}

/* ---- Tasks ---- */

enum { NO_CORE = -1 };

typedef struct {
    workers *team;
    pthread_t thread;
    int core; /* Where it took its last chunk, or NO_CORE while it sleeps. Under the lock. */
} worker;

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    list tasks;           /* The tasks with a chunk that has not started. */
    atomic_uint n_rounds; /* The rounds started so far, for lingering workers to watch. */
    atomic_bool lingers;  /* False under a CPU quota, which lingering would use up. */
    bool stopping;
    size_t n_submitted; /* Only the thread that submits uses this. */
    mailbox *mailbox;
    size_t n_shares, n_threads;
    worker threads[];
};

void task_run_here(task *t) {
    for (size_t n_chunks; (n_chunks = t->next_round(t));)
        for (size_t chunk = 0; chunk < n_chunks; chunk++)
            t->run(t, chunk);
}

/* Starts the next round or ends the task, and wakes no worker. */
static void start_round(workers *w, task *t) {
    const size_t n_chunks = t->next_round(t);
    if (n_chunks == 0) {
        mailbox_post(w->mailbox, &t->done);
        return;
    }
    t->n_chunks = n_chunks;
    t->n_started = 0;
    t->n_finished = 0;
    for (size_t i = 0; i < w->n_shares; i++)
        t->shares[i] = (task_share){n_chunks * i / w->n_shares, n_chunks * (i + 1) / w->n_shares};
    pthread_mutex_lock(&w->lock);
    list_prepend(&w->tasks, &t->link);
    pthread_mutex_unlock(&w->lock);
    w->n_rounds++;
}

/* Only one worker is woken, and it wakes the next. By then the loop has gone to sleep and left its core free. */
void workers_submit(workers *w, task *t) {
    atomic_store_explicit(&w->lingers, !td_cores_are_rationed(), memory_order_relaxed);
    t->is_backwards = w->n_submitted++ % 2 == 1;
    start_round(w, t);
    pthread_cond_signal(&w->has_work);
}

/* The scheduler often wakes a worker on another's core, and leaves both there for a whole op while a core idles. This
 * lets go of the lock for a while. */
static void find_core(worker *self) {
    workers *w = self->team;
    self->core = NO_CORE;
    cpu_set_t taken;
    CPU_ZERO(&taken);
    for (size_t i = 0; i < w->n_threads; i++)
        if (w->threads[i].core != NO_CORE)
            CPU_SET((size_t)w->threads[i].core, &taken);
    pthread_mutex_unlock(&w->lock);
    const int core = core_avoid(&taken);
    pthread_mutex_lock(&w->lock);
    self->core = core;
}

/* A core whose own share is empty helps with the longest, from its far end. */
static size_t take_chunk(const workers *w, task *t, int core) {
    task_share *share = &t->shares[(size_t)core % w->n_shares];
    if (share->first < share->end)
        return t->is_backwards ? --share->end : share->first++;
    for (task_share *other = t->shares; other < t->shares + w->n_shares; other++)
        if (other->end - other->first > share->end - share->first)
            share = other;
    return t->is_backwards ? share->first++ : --share->end;
}

/* Lets go of the lock while the chunk runs. */
static void run_next_chunk(const worker *self, core_yielder *y) {
    workers *w = self->team;
    task *t = container_of(list_pop(&w->tasks), task, link);
    const size_t n_chunks = t->n_chunks, chunk = take_chunk(w, t, self->core);
    if (++t->n_started < n_chunks)
        list_append(&w->tasks, &t->link);
    const bool has_more = !list_is_empty(&w->tasks);
    pthread_mutex_unlock(&w->lock);
    if (has_more)
        pthread_cond_signal(&w->has_work);

    t->run(t, chunk);

    if (++t->n_finished == n_chunks)
        start_round(w, t);
    else
        core_yield_if_due(y); /* Another worker may have ended the task by now. */
    pthread_mutex_lock(&w->lock);
}

static void *work(void *context) {
    worker *self = context;
    workers *w = self->team;
    core_yielder y = {0};
    bool has_worked = false;
    pthread_setname_np(pthread_self(), "tensord-worker");
    pthread_mutex_lock(&w->lock);
    while (!w->stopping || !list_is_empty(&w->tasks)) {
        if (!list_is_empty(&w->tasks)) {
            if (self->core != sched_getcpu())
                find_core(self);
            if (!list_is_empty(&w->tasks))
                run_next_chunk(self, &y);
            has_worked = true;
        } else if (has_worked && w->lingers) {
            const unsigned seen = w->n_rounds;
            pthread_mutex_unlock(&w->lock);
            core_linger(&y, &w->n_rounds, seen);
            pthread_mutex_lock(&w->lock);
            has_worked = false;
        } else {
            self->core = NO_CORE;
            pthread_cond_wait(&w->has_work, &w->lock);
        }
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

td_code workers_new(workers **out, size_t n_threads, mailbox *box, td_status *st) {
    workers *w = malloc(sizeof *w + n_threads * sizeof *w->threads);
    if (!w)
        return td_fail_memory(st, "the workers");
    /* The lock is held for far less time than it takes to sleep and wake, so it spins first. */
    *w = (workers){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .has_work = PTHREAD_COND_INITIALIZER, .mailbox = box};
    list_init(&w->tasks);
    w->n_shares = n_threads < TASK_MAX_SHARES ? n_threads : TASK_MAX_SHARES;
    for (; w->n_threads < n_threads; w->n_threads++) {
        worker *next = &w->threads[w->n_threads];
        *next = (worker){.team = w, .core = NO_CORE};
        const int error = pthread_create(&next->thread, NULL, work, next);
        if (error) {
            workers_free(w);
            /* A stack that does not fit the address space also gives EAGAIN. */
            const bool lacks_room = error == EAGAIN && td_rlimit_bytes(RLIMIT_AS) != SIZE_MAX;
            return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot start %zu threads (--threads): %s", n_threads,
                           TD_ERROR_TEXT(lacks_room ? ENOMEM : error));
        }
    }
    *out = w;
    return TD_OK;
}

void workers_free(workers *w) {
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_mutex_unlock(&w->lock);
    pthread_cond_broadcast(&w->has_work);
    for (size_t i = 0; i < w->n_threads; i++)
        pthread_join(w->threads[i].thread, NULL);
    free(w);
}
