/* Freed blocks of one size, kept for the next request. malloc keeps only seven at hand, too few for a pipeline. The
 * blocks are malloc's, so free may take one too. There is no lock. */
#ifndef TD_SPARES_H
#define TD_SPARES_H

#include <stdlib.h>

/* ASan must see each block's end. */
#ifdef __SANITIZE_ADDRESS__
enum { TD_MAX_SPARES = 0 };
#else
enum { TD_MAX_SPARES = 256 };
#endif

/* All zeros is none. */
typedef struct td_spares {
    void *first;
    size_t n;
    struct td_spares *next_listed;
} td_spares;

/* Uninitialised, or NULL if memory ran out. */
static inline void *td_spares_take(td_spares *s, size_t size_bytes) {
    void *block = s->first;
    if (!block)
        return malloc(size_bytes);
    s->first = *(void **)block;
    s->n--;
    return block;
}

/* Accepts NULL. */
static inline void td_spares_give(td_spares *s, void *block) {
    if (!block || s->n == TD_MAX_SPARES) {
        free(block);
        return;
    }
    *(void **)block = s->first;
    s->first = block;
    s->n++;
}

static inline void td_spares_deinit(td_spares *s) {
    while (s->first)
        free(td_spares_take(s, 1));
}

/* Defines a file's own spares, and lists them. Each spare can keep a whole page of the heap from going back to the
 * system, so the daemon empties all that are listed when it is idle. They are all for one thread. */
#define TD_LISTED_SPARES(name)                                                                                         \
    static td_spares name;                                                                                             \
    __attribute__((constructor)) static void list_##name(void) { td_spares_list(&(name)); }
void td_spares_list(td_spares *s);
void td_spares_empty_listed(void);

#endif
