/* Huge pages, which the daemon puts behind large buffers where it can. */
#ifndef TD_HUGE_PAGES_H
#define TD_HUGE_PAGES_H

#include <stddef.h>

enum { TD_HUGE_PAGE_BYTES = 2 << 20 };

/* mmap(2) of a segment, shared, from the start of a huge page. It tries for an address at which each huge page takes
 * one page-table entry. */
void *td_map_segment(int fd, size_t offset, size_t size_bytes, int protection);

#endif
