#include "daemon/memory/prefetch.h"

#include "daemon/registry/handle.h"

enum { MAX_DRAFTS = 256, SHARE_OF_BUDGET = 8, EXPIRY_MS = 1000 };

void prefetch_revoke(prefetched *all) {
    for (list *node; (node = list_pop(&all->drafts));) {
        mapped_range *draft = container_of(node, mapped_range, prefetch.link);
        handle *h = LIST_FIRST(&draft->object.handles);
        if (draft_take_back(draft) && h)
            handle_unlist(draft->prefetch.handles, h);
    }
}

static void on_expiry(uv_timer_t *expiry) { prefetch_revoke(container_of(expiry, prefetched, expiry)); }

void prefetch_init(prefetched *all, uv_loop_t *loop) {
    list_init(&all->drafts);
    uv_timer_init(loop, &all->expiry);
}

void prefetch_close(prefetched *all) { uv_close((uv_handle_t *)&all->expiry, NULL); }

bool prefetch_can_spare(prefetched *all, const device *host, size_t size_bytes) {
    size_t n = 0, total_bytes = size_bytes;
    list_for_each(node, &all->drafts) {
        n++;
        total_bytes += container_of(node, mapped_range, prefetch.link)->tensor->size_bytes;
    }
    return n < MAX_DRAFTS && total_bytes <= host->limit_bytes / SHARE_OF_BUDGET &&
           host->in_use_bytes + host->promised_bytes + size_bytes <= host->limit_bytes / 2;
}

void prefetch_add(prefetched *all, mapped_range *draft, uint64_t token, table *handles) {
    draft_prefetch(draft, token, &all->drafts, handles);
    if (!uv_is_active((uv_handle_t *)&all->expiry))
        uv_timer_start(&all->expiry, on_expiry, EXPIRY_MS, 0);
}
