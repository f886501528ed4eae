#include "proto/arena.h"

#include <stdlib.h>

struct td_arena_block {
    struct td_arena_block *next;
    max_align_t data[];
};

enum { BLOCK_BYTES = 32 << 10 };

void td_arena_free_blocks(td_arena *arena) {
    while (arena->blocks) {
        struct td_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}

static char *add_block(td_arena *arena, size_t size) {
    if (size > arena->max_heap_bytes - arena->heap_bytes)
        return NULL;
    struct td_arena_block *block = malloc(sizeof *block + size);
    if (!block)
        return NULL;
    block->next = arena->blocks;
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
