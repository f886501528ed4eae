#include "proto/arena.h"

#include <stdlib.h>

struct td_arena_block {
    struct td_arena_block *next;
    size_t size_bytes;
    max_align_t data[];
};

enum { BLOCK_BYTES = 32 << 10 };

void *td_arena_take_block(td_arena *arena, size_t *size_bytes) {
    struct td_arena_block *block = arena->blocks;
    arena->blocks = block->next;
    *size_bytes = block->size_bytes;
    return block;
}

void td_arena_rewind(td_arena *arena, const td_arena *earlier) {
    while (arena->blocks != earlier->blocks)
        free(td_arena_take_block(arena, &(size_t){0}));
    *arena = *earlier;
}

static char *add_block(td_arena *arena, size_t size) {
    if (size > arena->max_heap_bytes - arena->heap_bytes)
        return NULL;
    struct td_arena_block *block = malloc(sizeof *block + size);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    block->size_bytes = size;
    arena->blocks = block;
    arena->heap_bytes += size;
    return (char *)block->data;
}

void *td_arena_grow(td_arena *arena, size_t size) {
    if (size > PTRDIFF_MAX)
        return NULL;
    size = td_arena_round(size);
    /* A large item gets a block to itself, so that the rest of the current block is not wasted. */
    if (size > BLOCK_BYTES / 4)
        return add_block(arena, size);
    char *fresh = add_block(arena, BLOCK_BYTES);
    if (fresh) {
        arena->next = fresh + size;
        arena->left_bytes = BLOCK_BYTES - size;
    }
    return fresh;
}
