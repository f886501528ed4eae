/* A segment: one sparse memfd, mapped whole, and what is known of each of its pages. Only the functions that say so may
 * be called off the loop thread. */
#ifndef DAEMON_DEVICE_HOST_SEGMENT_H
#define DAEMON_DEVICE_HOST_SEGMENT_H

#include "proto/status.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    PAGE_CHARGED, /* Counts against the budget. */
    PAGE_READY,   /* Exists, so that writing it cannot raise SIGBUS. */
    PAGE_RECENT,  /* Was in use since the last round of trimming. */
    PAGE_N_FLAGS
} page_flag;

typedef struct {
    size_t first, end;
} page_range;

/* Which idle pages a segment can give back. gVisor, for one, cannot punch holes. */
typedef enum { FREES_ANY_PAGE, FREES_ITS_END, FREES_NOTHING } segment_freeing;

typedef struct {
    uint64_t id, inode;
    int fd;
    char *base; /* NULL while it is not mapped. */
    size_t size_bytes, page_bytes;
    segment_freeing frees;
    bool wants_huge_pages;
    size_t n_touched_pages; /* No page from here on has ever had a flag. */
    uint64_t *flags[PAGE_N_FLAGS];
    struct heap *heap;
} segment;

/* The size is rounded up to whole pages. Where holes cannot be punched, the segment is left unsealed for segment_cut,
 * but only if whoever may write it is trusted not to shrink it. */
td_code segment_new(segment **out, uint64_t id, size_t size_bytes, bool is_trusted, td_status *st);
/* Takes over an earlier daemon's segment. It takes the descriptor, even if it fails. */
td_code segment_adopt(segment **out, uint64_t id, int fd, td_status *st);
/* A segment starts out unmapped. Mapping or unmapping it twice does nothing. */
td_code segment_map(segment *s, td_status *st);
void segment_unmap(segment *s);
/* Flags the pages that are not holes. */
void segment_charge_existing(segment *s);
void segment_free(segment *s);

/* The pages that these bytes touch, and those that they cover entirely. */
page_range segment_pages_touched(const segment *s, size_t offset, size_t size);
page_range segment_pages_covered(const segment *s, size_t offset, size_t size);
size_t segment_count(const segment *s, page_flag flag, page_range pages);
void segment_set(segment *s, page_flag flag, page_range pages, bool value);
/* The last run of charged pages within `pages`, passing over recent ones if told to. Empty if there is none. */
page_range segment_last_charged(const segment *s, page_range pages, bool spare_recent);

/* Any thread. Makes the pages exist, as one huge page if they are just that; returns 0 or an errno. */
int segment_populate(const segment *s, page_range pages);
/* Any thread. Gives the pages back to the system. */
void segment_punch(const segment *s, page_range pages);
/* Gives back every page from this one on, by shrinking the file and growing it again. False if the pages stay. */
bool segment_cut(const segment *s, size_t first_page);

/* A new description of the segment for a client, with a lock on the byte at `mark`. */
td_code segment_share(int *out, const segment *s, int64_t mark, bool writable, td_status *st);

typedef struct {
    int64_t start, end;
} byte_range;

/* Whether a client holds a lock on any of these bytes. If so, *bytes becomes that lock's range. */
bool segment_find_lock(const segment *s, byte_range *bytes);

#endif
