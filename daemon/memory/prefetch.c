#include "daemon/memory/prefetch.h"

#include "daemon/session/call.h"
#include "proto/protocol.h"

enum { MAX_DRAFTS = 256, SHARE_OF_BUDGET = 8, EXPIRY_MS = 1000 };

void prefetch_revoke(prefetched *g) {
    for (list *node; (node = list_pop(&g->drafts));) {
        mapped_range *draft = container_of(node, mapped_range, prefetch.link);
        handle *h = LIST_FIRST(&draft->object.handles);
        if (draft_take_back(draft) && h)
            handle_unlist(draft->prefetch.handles, h);
    }
}

static void on_shortage(void *g) { prefetch_revoke(g); }
static void on_expiry(uv_timer_t *expiry) { prefetch_revoke(container_of(expiry, prefetched, expiry)); }

void prefetch_init(prefetched *g, uv_loop_t *loop, device *host) {
    list_init(&g->drafts);
    uv_timer_init(loop, &g->expiry);
    host_on_shortage(host, on_shortage, g);
}

void prefetch_close(prefetched *g) { uv_close((uv_handle_t *)&g->expiry, NULL); }

static bool can_spare(prefetched *g, const device *host, size_t size_bytes) {
    size_t n = 0, total_bytes = size_bytes;
    list_for_each(node, &g->drafts) {
        n++;
        total_bytes += container_of(node, mapped_range, prefetch.link)->tensor->size_bytes;
    }
    return n < MAX_DRAFTS && total_bytes <= host->limit_bytes / SHARE_OF_BUDGET &&
           host->in_use_bytes + host->promised_bytes + size_bytes <= host->limit_bytes / 2;
}

static td_code allocate(call *c, size_t size_bytes, td_status *st) {
    TD_TRY(session_check_shared_memory(c->session, st));
    if (size_bytes < sizeof(uint64_t) || size_bytes > TD_MAX_GRANT_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected from %zu to %d bytes ahead of need, got %zu",
                       sizeof(uint64_t), TD_MAX_GRANT_BYTES, size_bytes);
    if (!can_spare(&c->service->prefetched, c->plan.host, size_bytes))
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "there is no memory to spare ahead of need");
    mapped_range *draft;
    TD_TRY(draft_new(&draft, size_bytes, c->plan.host, c->session->lessee, st));
    c->plan.host->buffers_allocated--; /* Until it turns out to have been claimed. */
    TD_TRY(call_return_new(c, &draft->object, st));
    TD_TRY(plan_fresh(&c->plan, draft->tensor->buffer, st));
    /* Scrambled, so that no tensor which lies here later starts with it. */
    c->reply.message.number = (c->service->epoch + c->turn.arrival) * UINT64_C(0x9e3779b97f4a7c15) | 1;
    return OP_AGAIN;
}

/* In two passes, since the token can be written only once the draft has its pages. */
td_code prefetch_plan(call *c, size_t size_bytes, td_status *st) {
    if (!c->reply.message.number)
        return allocate(c, size_bytes, st);
    prefetched *g = &c->service->prefetched;
    draft_prefetch(mapped_range_of(c->op.outputs[0]), c->reply.message.number, &g->drafts, &c->session->handles);
    if (!uv_is_active((uv_handle_t *)&g->expiry))
        uv_timer_start(&g->expiry, on_expiry, EXPIRY_MS, 0);
    return TD_OK;
}
