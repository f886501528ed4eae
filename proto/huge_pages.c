#include "proto/huge_pages.h"

#include <stdint.h>
#include <sys/mman.h>

/* The kernel aligns shared memory by itself only if it is set to use huge pages for all of it. */
static void *find_aligned_room(size_t size_bytes) {
    const size_t padded_bytes = size_bytes + TD_HUGE_PAGE_BYTES;
    char *room = mmap(NULL, padded_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    munmap(room, padded_bytes);
    return room + -(uintptr_t)room % TD_HUGE_PAGE_BYTES;
}

/* The address is a hint, since another thread may have taken it. */
void *td_map_segment(int fd, size_t offset, size_t size_bytes, int protection) {
    return mmap(find_aligned_room(size_bytes), size_bytes, protection, MAP_SHARED | MAP_NORESERVE, fd, (off_t)offset);
}
