#include "daemon/device/host/pages.h"

#include "daemon/base/journal.h"

#include <stdlib.h>

typedef struct {
    task task;
    page_budget *budget;
    const segment *segment;
    page_range pages;
    bool started, ended;
    list link, followers;
} punch;

void pages_init(page_budget *budget, size_t limit_bytes, workers *w) {
    *budget = (page_budget){.limit_bytes = limit_bytes, .workers = w};
    list_init(&budget->idle);
    list_init(&budget->punches);
}

static size_t pages_per_chunk(const segment *s) { return PAGES_CHUNK_BYTES / s->page_bytes; }

size_t pages_count_chunks(const segment *s, page_range pages) {
    return (pages.end - 1) / pages_per_chunk(s) - pages.first / pages_per_chunk(s) + 1;
}

page_range pages_chunk(const segment *s, page_range pages, size_t n) {
    const size_t step = pages_per_chunk(s), first = (pages.first / step + n) * step;
    return (page_range){n ? first : pages.first, first + step < pages.end ? first + step : pages.end};
}

static size_t punch_next_round(task *t) {
    punch *p = container_of(t, punch, task);
    if (p->started)
        return 0;
    p->started = true;
    return pages_count_chunks(p->segment, p->pages);
}

static void punch_run(task *t, size_t chunk) {
    const punch *p = container_of(t, punch, task);
    segment_punch(p->segment, pages_chunk(p->segment, p->pages, chunk));
}

static void punch_ended(mail *m) {
    punch *p = container_of(m, punch, task.done);
    list *punches = &p->budget->punches;
    p->ended = true;
    while (!list_is_empty(punches) && container_of(punches->next, punch, link)->ended) {
        p = container_of(list_pop(punches), punch, link);
        waiters_wake(&p->followers);
        free(p);
    }
}

static size_t refund(page_budget *budget, segment *s, page_range pages) {
    const size_t bytes = segment_count(s, PAGE_CHARGED, pages) * s->page_bytes;
    segment_set(s, PAGE_CHARGED, pages, false);
    segment_set(s, PAGE_READY, pages, false);
    budget->charged_bytes -= bytes;
    return bytes;
}

/* Without holes, everything after the pages goes too. The pages lie in the free end of their segment. */
static size_t cut(page_budget *budget, segment *s, page_range pages) {
    return segment_cut(s, pages.first) ? refund(budget, s, (page_range){pages.first, s->n_touched_pages}) : 0;
}

static size_t start_punch(page_budget *budget, segment *s, page_range pages) {
    const size_t bytes = refund(budget, s, pages);
    punch *p = bytes > PAGES_INLINE_BYTES ? malloc(sizeof *p) : NULL;
    if (!p) {
        segment_punch(s, pages);
        return bytes;
    }
    *p = (punch){.task = {.next_round = punch_next_round, .run = punch_run, .done.deliver = punch_ended},
                 .budget = budget,
                 .segment = s,
                 .pages = pages};
    list_init(&p->followers);
    list_append(&budget->punches, &p->link);
    workers_submit(budget->workers, &p->task);
    return bytes;
}

bool pages_after_punches(page_budget *budget, waiter *w) {
    if (list_is_empty(&budget->punches))
        return false;
    list_append(&container_of(budget->punches.prev, punch, link)->followers, &w->link);
    return true;
}

/* Works from the end, because the heap hands out an extent's start first. */
static size_t trim_extent(page_budget *budget, extent *e, size_t most_bytes, bool spare_recent) {
    segment *s = e->segment;
    /* Pages that the segment cannot free stay charged. They are listed as idle again when the extent grows. */
    if (s->frees == FREES_NOTHING || (s->frees == FREES_ITS_END && e->after)) {
        list_remove(&e->idle_link);
        return 0;
    }
    const page_range covered = segment_pages_covered(s, e->offset, e->size);
    size_t bytes = 0;
    for (page_range left = covered; bytes < most_bytes;) {
        page_range run = segment_last_charged(s, left, spare_recent);
        if (run.first == run.end)
            break;
        const size_t n_wanted = (most_bytes - bytes - 1) / s->page_bytes + 1;
        if (run.end - run.first > n_wanted)
            run.first = run.end - n_wanted;
        bytes += s->frees == FREES_ANY_PAGE ? start_punch(budget, s, run) : cut(budget, s, run);
        left.end = run.first;
    }
    if (bytes < most_bytes) {
        const page_range rest = segment_last_charged(s, covered, false);
        if (rest.first == rest.end)
            list_remove(&e->idle_link);
    }
    return bytes;
}

size_t pages_trim(page_budget *budget, size_t most_bytes, bool spare_recent) {
    if (journal_is_paused())
        return 0;
    size_t bytes = 0;
    list_for_each(node, &budget->idle) {
        if (bytes >= most_bytes)
            break;
        bytes += trim_extent(budget, container_of(node, extent, idle_link), most_bytes - bytes, spare_recent);
    }
    return bytes;
}

void pages_trim_excess(page_budget *budget) {
    if (budget->charged_bytes > budget->limit_bytes)
        pages_trim(budget, budget->charged_bytes - budget->limit_bytes, false);
}

bool pages_charge(page_budget *budget, const extent *e, size_t overdraft_bytes) {
    segment *s = e->segment;
    const page_range pages = segment_pages_touched(s, e->offset, e->size);
    const size_t new_bytes = (pages.end - pages.first - segment_count(s, PAGE_CHARGED, pages)) * s->page_bytes;
    if (new_bytes == 0)
        return true;
    if (budget->charged_bytes + new_bytes > budget->limit_bytes)
        pages_trim(budget, budget->charged_bytes + new_bytes - budget->limit_bytes, false);
    if (budget->charged_bytes + new_bytes > budget->limit_bytes + overdraft_bytes)
        return false;
    segment_set(s, PAGE_CHARGED, pages, true);
    budget->charged_bytes += new_bytes;
    return true;
}

void pages_release(page_budget *budget, extent *e) {
    segment_set(e->segment, PAGE_RECENT, segment_pages_touched(e->segment, e->offset, e->size), true);
    e = heap_give(e);
    list_remove(&e->idle_link);
    list_append(&budget->idle, &e->idle_link);
}
