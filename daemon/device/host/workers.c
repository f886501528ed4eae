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

enum {
    NO_CORE = -1,
    /* The loop runs chunks for this long between two passes, and leaves a task to the workers after HELP_NS. */
    HELP_SLICE_NS = 20000,
    HELP_NS = 1000000,
};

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
    size_t n_tasks;           /* Those that have not ended. */
    size_t n_awake, n_places; /* How many workers are awake, and how many should be. */
    task *helped;             /* The task that the loop works on, */
    bool helped_has_ended;    /* which is not posted when it ends. */
    int loop_core;            /* Where the loop worked on the latest task, or NO_CORE if it did not. */

    uv_idle_t help; /* Only the loop's thread uses these three. */
    int64_t help_until_ns;
    size_t n_submitted;

    mailbox *mailbox;
    size_t n_shares, n_threads;
    worker threads[];
};

void task_run_here(task *t) {
    for (size_t n_chunks; (n_chunks = t->next_round(t));)
        for (size_t chunk = 0; chunk < n_chunks; chunk++)
            t->run(t, chunk);
}

static void end_task(workers *w, task *t) {
    pthread_mutex_lock(&w->lock);
    w->n_tasks--;
    if (t == w->helped)
        w->helped_has_ended = true;
    else
        mailbox_post(w->mailbox, &t->done);
    pthread_mutex_unlock(&w->lock);
}

/* Starts the next round or ends the task, and wakes no worker. */
static void start_round(workers *w, task *t) {
    const size_t n_chunks = t->next_round(t);
    if (n_chunks == 0) {
        end_task(w, t);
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

/* Lets go of the lock. Only one worker is woken, and it wakes the next. */
static void unlock_and_wake(workers *w) {
    const bool wants_worker = !list_is_empty(&w->tasks) && w->n_awake < w->n_places;
    pthread_mutex_unlock(&w->lock);
    if (wants_worker)
        pthread_cond_signal(&w->has_work);
}

/* The scheduler often wakes a worker on another's core, and leaves both there for a whole op while a core idles. This
 * lets go of the lock for a while. */
static void find_core(worker *self) {
    workers *w = self->team;
    self->core = NO_CORE;
    cpu_set_t taken;
    CPU_ZERO(&taken);
    if (w->loop_core != NO_CORE)
        CPU_SET((size_t)w->loop_core, &taken);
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

/* Lets go of the lock while the chunk runs. The loop's thread has no yielder. */
static void run_next_chunk(workers *w, int core, core_yielder *y) {
    task *t = container_of(list_pop(&w->tasks), task, link);
    const size_t n_chunks = t->n_chunks, chunk = take_chunk(w, t, core);
    if (++t->n_started < n_chunks)
        list_append(&w->tasks, &t->link);
    unlock_and_wake(w);

    t->run(t, chunk);

    if (++t->n_finished == n_chunks)
        start_round(w, t);
    else if (y)
        core_yield_if_due(y); /* Another worker may have ended the task by now. */
    pthread_mutex_lock(&w->lock);
}

static void *work(void *context) {
    worker *self = context;
    workers *w = self->team;
    core_yielder y = {0};
    unsigned seen_rounds = 0;
    pthread_setname_np(pthread_self(), "tensord-worker");
    pthread_mutex_lock(&w->lock);
    w->n_awake++;
    while (!w->stopping || !list_is_empty(&w->tasks)) {
        const bool lingers = w->lingers && seen_rounds != w->n_rounds;
        if (w->n_awake > w->n_places || (list_is_empty(&w->tasks) && !lingers)) {
            self->core = NO_CORE;
            w->n_awake--;
            pthread_cond_wait(&w->has_work, &w->lock);
            w->n_awake++;
            continue;
        }
        if (self->core != sched_getcpu() || self->core == w->loop_core)
            find_core(self);
        if (!list_is_empty(&w->tasks)) {
            run_next_chunk(w, self->core, &y);
        } else if (lingers) {
            seen_rounds = w->n_rounds;
            pthread_mutex_unlock(&w->lock);
            core_linger(&y, &w->n_rounds, seen_rounds);
            pthread_mutex_lock(&w->lock);
        }
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

/* ---- The loop's part ---- */

/* Under the lock. If the loop has been helping, the workers take over. */
static void give_up_place(workers *w) {
    if (w->helped && w->helped_has_ended)
        mailbox_post(w->mailbox, &w->helped->done);
    w->helped = NULL;
    w->n_places = w->n_threads;
    w->loop_core = NO_CORE;
    uv_idle_stop(&w->help);
}

static void help(uv_idle_t *idle) {
    workers *w = container_of(idle, workers, help);
    const int64_t start_ns = (int64_t)uv_hrtime();
    pthread_mutex_lock(&w->lock);
    w->loop_core = sched_getcpu();
    const bool must_wait = list_is_empty(&w->tasks);
    while (!list_is_empty(&w->tasks) && (int64_t)uv_hrtime() < start_ns + HELP_SLICE_NS)
        run_next_chunk(w, w->loop_core, NULL);
    task *ended = w->helped_has_ended ? w->helped : NULL;
    if (ended) {
        w->helped = NULL;
        uv_idle_stop(idle);
    } else if (start_ns > w->help_until_ns) {
        give_up_place(w);
    }
    unlock_and_wake(w);
    if (ended)
        ended->done.deliver(&ended->done);
    else if (must_wait)
        sched_yield(); /* The worker that has the last chunk may be waiting for this core. */
}

void workers_submit(workers *w, task *t) {
    atomic_store_explicit(&w->lingers, !td_cores_are_rationed(), memory_order_relaxed);
    t->is_backwards = w->n_submitted++ % 2 == 1;
    pthread_mutex_lock(&w->lock);
    give_up_place(w);
    if (w->n_tasks++ == 0 && t->is_short) {
        w->helped = t;
        w->helped_has_ended = false;
        w->n_places--;
        w->loop_core = sched_getcpu();
        w->help_until_ns = (int64_t)uv_hrtime() + HELP_NS;
        uv_idle_start(&w->help, help);
    }
    pthread_mutex_unlock(&w->lock);
    start_round(w, t);
    if (!w->helped)
        pthread_cond_signal(&w->has_work);
}

/* ---- Starting and stopping ---- */

td_code workers_new(workers **out, size_t n_threads, mailbox *box, td_status *st) {
    workers *w = malloc(sizeof *w + n_threads * sizeof *w->threads);
    if (!w)
        return td_fail_memory(st, "the workers");
    /* The lock is held for far less time than it takes to sleep and wake, so it spins first. */
    *w = (workers){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .has_work = PTHREAD_COND_INITIALIZER, .mailbox = box};
    list_init(&w->tasks);
    w->n_places = n_threads;
    w->loop_core = NO_CORE;
    uv_idle_init(box->async.loop, &w->help);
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

static void free_closed(uv_handle_t *help) { free(container_of((uv_idle_t *)help, workers, help)); }

void workers_free(workers *w) {
    pthread_mutex_lock(&w->lock);
    give_up_place(w);
    w->stopping = true;
    pthread_mutex_unlock(&w->lock);
    pthread_cond_broadcast(&w->has_work);
    for (size_t i = 0; i < w->n_threads; i++)
        pthread_join(w->threads[i].thread, NULL);
    uv_close((uv_handle_t *)&w->help, free_closed);
}
