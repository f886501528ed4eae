/* Freed blocks of one size, kept for the next request. malloc keeps only seven at hand, too few for a pipeline. The
 * blocks are malloc's, so free may take one too. There is no lock. */
#ifndef TD_FREE_LIST_H
#define TD_FREE_LIST_H

#include <stdlib.h>

/* ASan must see each block's end. */
#ifdef __SANITIZE_ADDRESS__
enum { TD_MAX_FREE_BLOCKS = 0 };
#else
enum { TD_MAX_FREE_BLOCKS = 256 };
#endif

/* All zeros is none. */
typedef struct td_free_list {
    void *first;
    size_t n;
    struct td_free_list *next_listed;
} td_free_list;

/* Uninitialised, or NULL if memory ran out. */
static inline void *td_free_list_take(td_free_list *kept, size_t size_bytes) {
    void *block = kept->first;
    if (!block)
        return malloc(size_bytes);
    kept->first = *(void **)block;
    kept->n--;
    return block;
}

/* Accepts NULL. */
static inline void td_free_list_give(td_free_list *kept, void *block) {
    if (!block || kept->n == TD_MAX_FREE_BLOCKS) {
        free(block);
        return;
    }
    *(void **)block = kept->first;
    kept->first = block;
    kept->n++;
}

static inline void td_free_list_deinit(td_free_list *kept) {
    while (kept->first)
        free(td_free_list_take(kept, 1));
}

/* Defines a file's own free list, and registers it. Each free block can keep a whole page of the heap from going back
 * to the system, so the daemon empties all that are registered when it is idle. They are all for one thread. */
#define TD_LISTED_FREE_LIST(name)                                                                                      \
    static td_free_list name;                                                                                          \
    __attribute__((constructor)) static void register_##name(void) { td_free_list_register(&(name)); }
void td_free_list_register(td_free_list *kept);
void td_free_list_empty_listed(void);

#endif
