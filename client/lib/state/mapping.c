#include "client/lib/state/mapping.h"

#include "proto/resources.h"
#include "proto/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14. An older kernel refuses it, and the pages fault one by one. */
#endif

enum {
    /* A consumer needs a mapping for each of its producers, so idle ones stay. But each costs a descriptor, so only
     * this many may have theirs in the upper half of what the process is allowed. */
    MAX_IDLE_IN_UPPER_HALF = 32,
    /* Under RLIMIT_AS idle mappings also take room from the rest of the program, so only a few small ones are kept. */
    MAX_IDLE_UNDER_LIMIT = 8,
    MAX_IDLE_BLOCKS = 8,
    FEW_VIEWS = 32,
};

typedef struct {
    size_t n_extents;
    uint64_t bytes;
} usage;

struct td_mapping {
    uint64_t segment;
    bool writable;
    char *base;
    size_t offset, size_bytes; /* The part of the segment that is mapped. */
    bool may_shrink;           /* The daemon frees idle pages by cutting the file short for a moment. */
    bool is_bulky;             /* The mapping is too large to keep while it is idle. */
    int fd;                    /* For changing the lease, and for seeing other processes' leases. */
    int unlocked_fd;           /* For copy-on-write views, once there has been one. */
    int child_fd;              /* During a fork: the child's own lease. */
    void *anchor;              /* A page that keeps a child's lease on drafts, even if the child closes `fd`. */
    bool shared;               /* Another process depends on this description's locks, so they must stay. */
    bool retired;              /* The connection has ended, so no mark would protect a new extent. */
    LIST_HEAD(, td_extent) extents;
    usage used, leased; /* Now, and when the lease was last narrowed. */
    uint64_t warm_end;  /* No extent has reached past here. */
    TAILQ_ENTRY(td_mapping) link;
    LIST_ENTRY(td_mapping) bucket_link;
};

static void unmap(td_client *c, td_mapping *m) {
    TAILQ_REMOVE(&c->mappings, m, link);
    LIST_REMOVE(m, bucket_link);
    if (m->base)
        munmap(m->base, m->size_bytes);
    if (m->anchor)
        munmap(m->anchor, 1);
    if (m->fd >= 0)
        close(m->fd);
    if (m->unlocked_fd >= 0)
        close(m->unlocked_fd);
    free(m);
}

/* Of the idle mappings that have a descriptor numbered least_fd or more, keeps only the most recently used. */
static void unmap_idle(td_client *c, size_t least_fd, size_t n_kept) {
    size_t n_idle = 0;
    for (td_mapping *m = TAILQ_FIRST(&c->mappings), *next; m; m = next) {
        next = TAILQ_NEXT(m, link);
        const size_t highest_fd = (size_t)(m->fd > m->unlocked_fd ? m->fd : m->unlocked_fd);
        if (m->used.n_extents == 0 && highest_fd >= least_fd && ++n_idle > n_kept)
            unmap(c, m);
    }
}

/* ---- Mapping ---- */

typedef struct {
    td_client *client;
    uint64_t segment, offset, size_bytes;
    bool writable;
} mapping_key;

static mapping_key key_of(td_client *c, const td_description *d, bool writable) {
    return (mapping_key){c, d->segment, d->offset, d->info.size_bytes, writable};
}

static bool lies_within(const mapping_key *key, uint64_t begin, uint64_t end) {
    return key->offset >= begin && key->offset <= end && key->size_bytes <= end - key->offset;
}

static td_mapping *find(const mapping_key *key) {
    td_mapping *m;
    LIST_FOREACH(m, &key->client->mapping_buckets[key->segment % TD_N_MAPPING_BUCKETS], bucket_link) {
        if (m->segment == key->segment && m->writable == key->writable && !m->retired &&
            lies_within(key, m->offset, m->offset + m->size_bytes))
            break;
    }
    return m;
}

/* A dump would hold other clients' tensors, and would read every hole, which allocates it. */
static void keep_out_of_core_dumps(const td_mapping *m) { madvise(m->base, m->size_bytes, MADV_DONTDUMP); }

/* Maps the blocks of this size that the key's bytes touch. */
static bool map_blocks(td_mapping *m, int fd, const mapping_key *key, size_t block_bytes, size_t segment_bytes) {
    const size_t last_block = (key->offset + key->size_bytes - 1) / block_bytes * block_bytes;
    m->offset = key->offset / block_bytes * block_bytes;
    m->size_bytes = (segment_bytes - last_block < block_bytes ? segment_bytes : last_block + block_bytes) - m->offset;
    void *base = td_map_segment(fd, m->offset, m->size_bytes, m->writable ? PROT_READ | PROT_WRITE : PROT_READ);
    m->base = base == MAP_FAILED ? NULL : base;
    return m->base != NULL;
}

/* Maps the whole segment, or under RLIMIT_AS one block of it. Failing that, it maps no more than the key needs. */
static bool map(td_mapping *m, int fd, const mapping_key *key, size_t segment_bytes) {
    const size_t block_bytes = td_rlimit_mapping_bytes();
    if (block_bytes == SIZE_MAX)
        unmap_idle(key->client, td_rlimit_bytes(RLIMIT_NOFILE) / 2, MAX_IDLE_IN_UPPER_HALF);
    else
        unmap_idle(key->client, 0, MAX_IDLE_UNDER_LIMIT);
    m->is_bulky = key->size_bytes / MAX_IDLE_BLOCKS > block_bytes;
    const bool is_in_one_block = key->size_bytes <= block_bytes - key->offset % block_bytes;
    if (map_blocks(m, fd, key, is_in_one_block ? block_bytes : TD_HUGE_PAGE_BYTES, segment_bytes))
        return true;
    unmap_idle(key->client, 0, 0);
    return map_blocks(m, fd, key, TD_HUGE_PAGE_BYTES, segment_bytes);
}

/* The segment is mapped as the reply arrives, so that a fork finds every descriptor and writable mapping accounted for.
 */
td_code td_extent_take_segment(void *extent, const Tensord__Reply *reply, int *fd, td_status *st) {
    const td_extent *e = extent;
    const mapping_key wanted = key_of(e->handle->client, e->handle->description, e->is_writable), *key = &wanted;
    if (find(key))
        return TD_OK; /* Another thread asked too. */
    if (*fd < 0) {
        unmap_idle(key->client, 0, 0);
        return td_fail(st, TD_RESOURCE_EXHAUSTED,
                       "cannot receive shared memory: this process has run out of file descriptors (see ulimit -n)");
    }
    /* Touching a mapping past the end of its file would be SIGBUS. */
    struct stat file;
    if (fstat(*fd, &file) < 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot examine shared memory: %s", strerror(errno));
    const size_t segment_bytes = (uint64_t)file.st_size < reply->number ? (size_t)file.st_size : reply->number;
    if (!lies_within(key, 0, segment_bytes))
        return td_fail(st, TD_INTERNAL, "the daemon placed %" PRIu64 " bytes at %" PRIu64 " in a segment of %zu",
                       key->size_bytes, key->offset, segment_bytes);
    td_mapping *m = malloc(sizeof *m);
    if (!m)
        return td_fail_memory(st, "a mapping");
    *m = (td_mapping){.segment = key->segment, .writable = key->writable, .fd = -1, .unlocked_fd = -1, .child_fd = -1};
    const int seals = m->writable ? fcntl(*fd, F_GET_SEALS) : 0;
    m->may_shrink = !(seals & F_SEAL_SHRINK);
    const bool is_mapped = seals >= 0 && map(m, *fd, key, segment_bytes);
    TAILQ_INSERT_HEAD(&key->client->mappings, m, link);
    LIST_INSERT_HEAD(&key->client->mapping_buckets[m->segment % TD_N_MAPPING_BUCKETS], m, bucket_link);
    if (!is_mapped || (m->writable && madvise(m->base, m->size_bytes, MADV_DONTFORK) < 0)) {
        const int error = errno;
        unmap(key->client, m);
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "this process cannot map %s of shared memory: %s",
                       TD_SIZE_TEXT(key->size_bytes), TD_ERROR_TEXT(error));
    }
    keep_out_of_core_dumps(m);
    m->fd = *fd;
    *fd = -1;
    return TD_OK;
}

static char *address_of(const td_mapping *m, uint64_t offset) { return m->base + (offset - m->offset); }

/* The daemon may have freed such a draft, and touching it just as its file is cut short would be SIGBUS. */
void *td_mappings_find_draft(td_client *c, const td_description *draft) {
    const mapping_key key = key_of(c, draft, true);
    const td_mapping *m = draft->located ? find(&key) : NULL;
    return m && !m->may_shrink ? address_of(m, draft->offset) : NULL;
}

td_code td_extent_attach(td_extent *extent, td_status *st) {
    td_client *c = extent->handle->client;
    const td_description *d = extent->handle->description;
    if (!d->located || d->info.size_bytes == 0)
        return td_fail(st, TD_INTERNAL, "expected a place in shared memory from the daemon, got none");
    /* Once the leases have been narrowed, nothing protects an extent that was not among them. */
    TD_TRY(td_failure_report(c->ended, st));
    if (extent->handle->is_stale)
        return td_fail(st, TD_ABORTED, "the connection ended before the memory was mapped");
    const mapping_key key = key_of(c, d, extent->is_writable);
    td_mapping *m = extent->mapping = find(&key);
    if (!m)
        return TD_OK;

    extent->range = (td_range){d->offset, d->offset + d->info.size_bytes};
    extent->is_cold = d->fresh || extent->range.end > m->warm_end;
    if (extent->range.end > m->warm_end)
        m->warm_end = extent->range.end;
    LIST_INSERT_HEAD(&m->extents, extent, link);
    m->used.n_extents++;
    m->used.bytes += d->info.size_bytes;
    TAILQ_REMOVE(&c->mappings, m, link);
    TAILQ_INSERT_HEAD(&c->mappings, m, link);
    return TD_OK;
}

void *td_extent_bytes(const td_extent *extent) { return address_of(extent->mapping, extent->range.begin); }

static uint64_t page_start(uint64_t offset) { return offset & ~((uint64_t)sysconf(_SC_PAGESIZE) - 1); }

void td_extent_populate(const td_extent *extent) {
    const uint64_t begin = page_start(extent->range.begin);
    /* The pages exist. Read faults map them several at a time, and shared memory's are writable all the same. */
    if (extent->mapping && extent->is_cold)
        madvise(address_of(extent->mapping, begin), extent->range.end - begin, MADV_POPULATE_READ);
}

/* A forked child cannot move such pages to a description of its own. If theirs had the parent's locks, those would
 * outlive the parent. */
void *td_extent_map_private(struct iovec *pages, const td_extent *extent) {
    td_mapping *m = extent->mapping;
    if (m->unlocked_fd < 0 && (m->unlocked_fd = td_lease_reopen(m->fd)) < 0)
        return NULL;
    const uint64_t begin = page_start(extent->range.begin), length = extent->range.end - begin;
    char *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, m->unlocked_fd, (off_t)begin);
    if (base == MAP_FAILED)
        return NULL;
    *pages = (struct iovec){base, length};
    return base + (extent->range.begin - begin);
}

/* ---- Leasing ---- */

/* Makes fd's description lease the mapping's extents, and little else. */
static bool lease_extents(const td_mapping *m, int fd) {
    td_range *ranges = malloc(m->used.n_extents * sizeof *ranges);
    if (!ranges)
        return td_lease_set(fd, &(td_range){m->offset, m->offset + m->size_bytes}, 1);
    size_t n = 0;
    const td_extent *extent;
    LIST_FOREACH(extent, &m->extents, link) { ranges[n++] = extent->range; }
    const bool leased = td_lease_set(fd, ranges, td_ranges_cover(ranges, n));
    free(ranges);
    return leased;
}

/* A connection's own writable mapping keeps its mark, so that no other connection is given its segment. */
static void narrow(td_mapping *m) {
    if ((!m->writable || m->anchor) && !m->shared)
        lease_extents(m, m->fd);
    m->leased = m->used;
}

/* Narrowing visits every view, so among many it waits until a quarter of them, or of their bytes, have gone. */
static bool is_worth_narrowing(const td_mapping *m) {
    return m->used.n_extents <= FEW_VIEWS || m->used.n_extents <= m->leased.n_extents / 4 * 3 ||
           m->used.bytes <= m->leased.bytes / 4 * 3;
}

void td_extent_detach(td_extent *extent) {
    td_client *c = extent->handle->client;
    td_mapping *m = extent->mapping;
    extent->handle->is_gone |= m->retired;
    extent->mapping = NULL;
    LIST_REMOVE(extent, link);
    m->used.n_extents--;
    m->used.bytes -= extent->range.end - extent->range.begin;
    if ((m->retired || m->is_bulky) && m->used.n_extents == 0)
        unmap(c, m);
    else if (m->retired && is_worth_narrowing(m))
        narrow(m);
}

void td_mappings_end(td_client *c) {
    for (td_mapping *m = TAILQ_FIRST(&c->mappings), *next; m; m = next) {
        next = TAILQ_NEXT(m, link);
        m->retired = true;
        if (m->used.n_extents == 0)
            unmap(c, m);
        else if (m->leased.n_extents == 0) /* A forked child's lease is narrow from the start. */
            narrow(m);
    }
}

/* ---- Forking ---- */

/* Without a lease of its own, the child depends on the parent's handles and locks, and nobody can tell for how long. */
static void share_with_child(td_mapping *m) {
    td_extent *extent;
    m->shared = true;
    LIST_FOREACH(extent, &m->extents, link) { extent->handle->is_gone = true; }
}

static void close_child_fd(td_mapping *m) {
    if (m->child_fd >= 0)
        close(m->child_fd);
    m->child_fd = -1;
}

static bool has_drafts(const td_mapping *m) { return m->writable && m->used.n_extents > 0; }

bool td_extent_is_shared(const td_extent *extent) {
    return extent->mapping->shared || td_lease_is_held(extent->mapping->fd, extent->range);
}

void td_mappings_before_fork(td_client *c) {
    td_mapping *m;
    TAILQ_FOREACH(m, &c->mappings, link) {
        if (m->used.n_extents == 0)
            continue;
        if (m->writable)
            madvise(m->base, m->size_bytes, MADV_DOFORK);
        m->child_fd = td_lease_reopen(m->fd);
        if (m->child_fd < 0 || !lease_extents(m, m->child_fd)) {
            close_child_fd(m);
            share_with_child(m);
        }
    }
}

void td_mappings_after_fork_in_parent(td_client *c) {
    td_mapping *m;
    TAILQ_FOREACH(m, &c->mappings, link) {
        close_child_fd(m);
        if (has_drafts(m))
            madvise(m->base, m->size_bytes, MADV_DONTFORK);
    }
}

/* Ties the child's own lease to its memory. If that fails, the descriptor holds the lease all the same. */
static void map_child_fd(td_mapping *m) {
    if (!m->writable) {
        (void)mmap(m->base, m->size_bytes, PROT_READ, MAP_SHARED | MAP_FIXED, m->child_fd, (off_t)m->offset);
        keep_out_of_core_dumps(m);
        return;
    }
    /* Only the daemon may open a segment for writing, so drafts stay in the parent's mapping. */
    void *anchor = mmap(m->anchor, 1, PROT_NONE, MAP_SHARED | (m->anchor ? MAP_FIXED : 0), m->child_fd, 0);
    m->anchor = anchor == MAP_FAILED ? m->anchor : anchor;
}

void td_mappings_after_fork_in_child(td_client *c) {
    td_mapping *m;
    TAILQ_FOREACH(m, &c->mappings, link) {
        if (has_drafts(m))
            madvise(m->base, m->size_bytes, MADV_DONTFORK);
        else if (m->writable)
            m->base = NULL;
        if (m->child_fd < 0)
            continue;
        map_child_fd(m);
        close(m->fd);
        m->fd = m->child_fd;
        m->child_fd = -1;
        m->shared = false;
        m->leased = m->used;
    }
}
