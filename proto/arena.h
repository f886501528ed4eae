/* A bump allocator with a cap. No item is freed by itself. */
#ifndef TD_ARENA_H
#define TD_ARENA_H

#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *next;
    size_t left_bytes; /* A multiple of the alignment. */
    struct td_arena_block *blocks;
    size_t heap_bytes;     /* Taken from malloc so far. */
    size_t max_heap_bytes; /* May be raised between allocations. */
} td_arena;

/* Serves from `storage`, whose start and size are aligned like max_align_t, until that runs out. */
static inline void td_arena_init(td_arena *arena, void *storage, size_t storage_bytes, size_t max_heap_bytes) {
    *arena = (td_arena){.next = storage, .left_bytes = storage_bytes, .max_heap_bytes = max_heap_bytes};
}

/* Frees all that has been allocated since `earlier` was copied from the arena. */
void td_arena_rewind(td_arena *arena, const td_arena *earlier);
/* For ending an arena that has blocks bit by bit. Returns one, for the caller to pass to free. */
void *td_arena_take_block(td_arena *arena, size_t *size_bytes);

static inline void td_arena_deinit(td_arena *arena) {
    if (arena->blocks)
        td_arena_rewind(arena, &(td_arena){.heap_bytes = arena->heap_bytes, .max_heap_bytes = arena->max_heap_bytes});
}

static inline size_t td_arena_round(size_t size) {
    return (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
}

void *td_arena_grow(td_arena *arena, size_t size) __attribute__((cold));

/* Uninitialised room for n items, or NULL past the cap or out of memory. n may be 0. */
static inline void *td_arena_alloc(td_arena *arena, size_t n, size_t item_bytes) {
    size_t size;
    if (__builtin_mul_overflow(n, item_bytes, &size))
        return NULL;
    if (size >= arena->left_bytes)
        return td_arena_grow(arena, size);
    void *item = arena->next;
    arena->next += td_arena_round(size);
    arena->left_bytes -= td_arena_round(size);
    if (!item)
        __builtin_unreachable(); /* This spares the caller its check. */
    return item;
}

#endif
