/* A bump allocator with a cap. Nothing is freed until the whole arena is. */
#ifndef TD_ARENA_H
#define TD_ARENA_H

#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *next;
    size_t left_bytes;
    struct td_arena_block *blocks;
    size_t heap_bytes;     /* Taken from malloc so far. */
    size_t max_heap_bytes; /* May be raised between allocations. */
} td_arena;

/* Serves from `storage`, which is aligned like max_align_t, until that runs out. */
static inline void td_arena_init(td_arena *arena, void *storage, size_t storage_bytes, size_t max_heap_bytes) {
    *arena = (td_arena){.next = storage, .left_bytes = storage_bytes, .max_heap_bytes = max_heap_bytes};
}

void td_arena_deinit(td_arena *arena);
void *td_arena_grow(td_arena *arena, size_t size);

/* Uninitialised room for n items, or NULL past the cap or out of memory. n may be 0. */
static inline void *td_arena_alloc(td_arena *arena, size_t n, size_t item_bytes) {
    size_t size;
    if (__builtin_mul_overflow(n, item_bytes, &size) || size > PTRDIFF_MAX)
        return NULL;
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (size > arena->left_bytes || !arena->next)
        return td_arena_grow(arena, size);
    void *item = arena->next;
    arena->next += size;
    arena->left_bytes -= size;
    return item;
}

#endif
