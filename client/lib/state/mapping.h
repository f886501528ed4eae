/* This process's mappings of the daemon's segments, and the extents in them that views and drafts are using.
 *
 * An extent that can be reached is always protected in one of two ways. While the connection lasts, its handle holds
 * it, and the mark on the mapping's description would hold it if the connection broke. After that, and in a forked
 * child, a lock on its range does. */
#ifndef TD_MAPPING_H
#define TD_MAPPING_H

#include "client/lib/base/lease.h"
#include "client/lib/state/handle.h"

#include <sys/uio.h>

typedef struct td_mapping td_mapping;

typedef struct td_extent {
    td_handle *handle; /* The view or draft in the daemon. */
    bool is_writable;
    bool is_cold;        /* This process probably has none of the pages mapped yet. */
    td_mapping *mapping; /* NULL until the extent is attached. */
    td_range range;
    LIST_ENTRY(td_extent) link;
} td_extent;

/* Finds the memory of the extent's handle. If the segment is not mapped, `mapping` stays NULL: run a request from
 * td_request_make_map, and try again. TD_ABORTED means that the handle is stale. */
td_code td_extent_attach(td_extent *extent, td_status *st);
/* The hook of that request. */
td_code td_extent_take_segment(void *extent, const Tensord__Reply *reply, int *fd, td_status *st);
/* Maps a cold extent's pages ahead of their use. Needs no lock. */
void td_extent_populate(const td_extent *extent);
/* Gives up the memory, but keeps the handle. */
void td_extent_detach(td_extent *extent);
/* Needs no lock. */
void *td_extent_bytes(const td_extent *extent);
/* Whether a child that inherited this draft, or one of that child's own, may still write it. */
bool td_extent_is_shared(const td_extent *extent);

/* Maps a view's pages again, copy-on-write. Returns the view's bytes in them, or NULL. The extent is what protects
 * them, so they must be unmapped before it is detached. */
void *td_extent_map_private(struct iovec *pages, const td_extent *extent);

/* Where a draft that is not in use yet starts, or NULL if it has not been mapped or is not safe to touch. */
void *td_mappings_find_draft(td_client *c, const td_description *draft);
/* The connection has ended: keeps only what is in use, and lets no later connection use that. */
void td_mappings_end(td_client *c);
void td_mappings_before_fork(td_client *c);
void td_mappings_after_fork_in_parent(td_client *c);
void td_mappings_after_fork_in_child(td_client *c);

#endif
