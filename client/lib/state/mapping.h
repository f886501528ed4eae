/* This process's mappings of the daemon's segments, and the extents in them that views and drafts are using.
 *
 * An extent that can be reached is always protected in one of two ways. While the connection lasts, its handle holds
 * it, and the mark on the mapping's description would hold it if the connection broke. After that, and in a forked
 * child, a lock on its range does. */
#ifndef TD_MAPPING_H
#define TD_MAPPING_H

#include "client/lib/base/description.h"
#include "client/lib/base/lease.h"
#include "client/lib/state/client.h"

#include <sys/uio.h>

typedef struct td_mapping td_mapping;

typedef struct td_extent {
    td_handle *handle; /* The view or draft in the daemon. */
    td_mapping *mapping;
    td_range range;
    LIST_ENTRY(td_extent) link;
} td_extent;

/* Finds the memory of a view's or a draft's handle, mapping its segment if need be. Takes the handle, even on failure.
 * TD_ABORTED means that the handle is stale. These three take the lock themselves. */
td_code td_extent_init(td_extent *extent, td_handle *handle, bool writable, int64_t deadline, td_status *st);
void td_extent_deinit(td_extent *extent);
/* Maps a draft's pages ahead of their use, unless they probably are mapped. */
void td_extent_populate(const td_extent *extent);
/* Gives up the memory, but keeps the handle. */
void td_extent_detach(td_extent *extent);
/* Needs no lock. */
void *td_extent_bytes(const td_extent *extent);
/* Whether a child that inherited this draft, or one of that child's own, may still write it. */
bool td_extent_is_shared(const td_extent *extent);

/* Maps a view's pages again, copy-on-write, with a lease of their own that lasts as long as they do, in forked children
 * too. Returns the view's bytes in them, or NULL. Takes the lock itself. */
void *td_extent_map_private(struct iovec *pages, const td_extent *extent);

/* Where a draft that is not in use yet starts, or NULL if it has not been mapped or is not safe to touch. */
void *td_mappings_find_draft(td_client *c, const td_description *draft);
/* The connection has ended: keeps only what is in use, and lets no later connection use that. */
void td_mappings_end(td_client *c);
void td_mappings_before_fork(td_client *c);
void td_mappings_after_fork_in_parent(td_client *c);
void td_mappings_after_fork_in_child(td_client *c);

#endif
