#include "daemon/device/gpu/pool.h"

#include "proto/text.h"

#include <assert.h>
#include <stdlib.h>

_Static_assert(GPU_LEAST_PART_BYTES << GPU_N_PART_SIZES == GPU_GRANULE_BYTES, "parts go up to half a granule");

/* A block, or a half of another part. */
typedef struct part {
    gpu_place place;
    size_t size;
    struct part *parent, *halves;
    list link; /* A part is in a list only while it is free. */
} part;

typedef struct {
    part whole;
    gpu_memory memory;
    list age_link;
    uint64_t idle_since;
    bool is_exported;
} block;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static list *free_list(gpu_pool *pool, size_t size) {
    if (size >= GPU_GRANULE_BYTES)
        return &pool->idle_by_size[size / GPU_GRANULE_BYTES % GPU_N_IDLE_BINS];
    return &pool->free_parts[__builtin_ctzl(size / GPU_LEAST_PART_BYTES)];
}

void gpu_pool_init(gpu_pool *pool, gpu_backend *backend, bool is_exact) {
    *pool = (gpu_pool){.backend = backend, .is_exact = is_exact};
    for (size_t i = 0; i < GPU_N_PART_SIZES; i++)
        list_init(&pool->free_parts[i]);
    for (size_t i = 0; i < GPU_N_IDLE_BINS; i++)
        list_init(&pool->idle_by_size[i]);
    list_init(&pool->idle_by_age);
}

static void release_block(gpu_pool *pool, block *b) {
    pool->backend->methods->release(pool->backend, &b->memory);
    pool->held_bytes -= b->memory.size;
    free(b);
}

static bool release_oldest(gpu_pool *pool) {
    list *node = list_pop(&pool->idle_by_age);
    if (!node)
        return false;
    block *b = container_of(node, block, age_link);
    list_remove(&b->whole.link);
    release_block(pool, b);
    return true;
}

static void release_idle(gpu_pool *pool) {
    while (release_oldest(pool)) {
    }
}

void gpu_pool_deinit(gpu_pool *pool) {
    release_idle(pool);
    assert(pool->held_bytes == 0);
}

size_t gpu_pool_charge(const gpu_pool *pool, size_t size) {
    if (pool->is_exact)
        return round_up(size, sizeof(uint32_t)); /* Kernels read whole words. */
    if (size > GPU_GRANULE_BYTES / 2)
        return round_up(size, GPU_GRANULE_BYTES);
    return size <= GPU_LEAST_PART_BYTES ? GPU_LEAST_PART_BYTES : (size_t)1 << (64 - __builtin_clzl(size - 1));
}

static td_code new_block(part **out, gpu_pool *pool, size_t size, td_status *st) {
    while (pool->held_bytes + size > pool->limit_bytes)
        if (!release_oldest(pool))
            return td_fail(st, TD_RESOURCE_EXHAUSTED, "tensors are scattered over %s of the %s budget (--gpu-memory)",
                           TD_SIZE_TEXT(pool->held_bytes), TD_SIZE_TEXT(pool->limit_bytes));
    gpu_memory memory = {.size = size};
    td_code code = pool->backend->methods->allocate(pool->backend, &memory, st);
    if (code == TD_RESOURCE_EXHAUSTED && !list_is_empty(&pool->idle_by_age)) {
        release_idle(pool);
        code = pool->backend->methods->allocate(pool->backend, &memory, st);
    }
    if (code == TD_RESOURCE_EXHAUSTED)
        return td_fail(st, code, "the driver refuses (%s) with %s of the %s budget (--gpu-memory) held", st->message,
                       TD_SIZE_TEXT(pool->held_bytes), TD_SIZE_TEXT(pool->limit_bytes));
    TD_TRY(code);
    block *b = malloc(sizeof *b);
    if (!b) {
        pool->backend->methods->release(pool->backend, &memory);
        return td_fail_memory(st, "a device block");
    }
    *b = (block){.whole = {.place = {&b->memory, 0}, .size = size}, .memory = memory};
    list_init(&b->whole.link);
    list_init(&b->age_link);
    pool->held_bytes += size;
    *out = &b->whole;
    return TD_OK;
}

static td_code take_block(part **out, gpu_pool *pool, size_t size, td_status *st) {
    list_for_each(node, free_list(pool, size)) {
        block *b = container_of(node, block, whole.link);
        if (b->memory.size == size) {
            list_remove(node);
            list_remove(&b->age_link);
            *out = &b->whole;
            return TD_OK;
        }
    }
    return new_block(out, pool, size, st);
}

/* Takes the smallest free part that is large enough. */
static td_code take_part(part **out, gpu_pool *pool, size_t size, td_status *st) {
    for (; size < GPU_GRANULE_BYTES; size *= 2) {
        list *node = list_pop(free_list(pool, size));
        if (node) {
            *out = container_of(node, part, link);
            return TD_OK;
        }
    }
    return take_block(out, pool, size, st);
}

/* Returns the first half, and leaves the second free. NULL if memory ran out. */
static part *halve(gpu_pool *pool, part *p) {
    if (!(p->halves = malloc(2 * sizeof *p->halves)))
        return NULL;
    const size_t size = p->size / 2;
    for (size_t i = 0; i < 2; i++)
        p->halves[i] = (part){.place = {p->place.memory, p->place.offset + i * size}, .size = size, .parent = p};
    list_init(&p->halves[0].link);
    list_prepend(free_list(pool, size), &p->halves[1].link);
    return &p->halves[0];
}

td_code gpu_pool_take(gpu_place **out, gpu_pool *pool, size_t charge, size_t limit_bytes, td_status *st) {
    part *p;
    pool->limit_bytes = round_up(limit_bytes, GPU_GRANULE_BYTES);
    TD_TRY(pool->is_exact ? new_block(&p, pool, charge, st) : take_part(&p, pool, charge, st));
    while (p->size > charge) {
        part *half = halve(pool, p);
        if (!half) {
            gpu_pool_give(pool, &p->place);
            return td_fail_memory(st, "a device buffer");
        }
        p = half;
    }
    *out = &p->place;
    return TD_OK;
}

void gpu_pool_give(gpu_pool *pool, gpu_place *place) {
    part *p = container_of(place, part, place);
    while (p->parent) {
        part *halves = p->parent->halves, *other = p == halves ? halves + 1 : halves;
        if (list_is_empty(&other->link)) {
            list_prepend(free_list(pool, p->size), &p->link);
            return;
        }
        list_remove(&other->link);
        p = p->parent;
        free(halves);
    }
    block *b = container_of(p, block, whole);
    if (pool->is_exact || b->is_exported) {
        release_block(pool, b);
        return;
    }
    b->idle_since = pool->n_sweeps;
    list_prepend(free_list(pool, p->size), &p->link);
    list_append(&pool->idle_by_age, &b->age_link);
}

td_code gpu_pool_export(gpu_pool *pool, gpu_place *place, int *descriptor, td_status *st) {
    part *p = container_of(place, part, place);
    if (!pool->backend->methods->export_memory)
        return td_fail(st, TD_UNIMPLEMENTED, "its memory cannot be shared between processes");
    if (p->parent)
        return td_fail(st, TD_UNIMPLEMENTED, "a buffer of up to %s lies among others, so it is not shared",
                       TD_SIZE_TEXT(GPU_GRANULE_BYTES / 2));
    block *b = container_of(p, block, whole);
    TD_TRY(pool->backend->methods->export_memory(pool->backend, &b->memory, descriptor, st));
    b->is_exported = true;
    return TD_OK;
}

bool gpu_pool_sweep(gpu_pool *pool) {
    list *idle = &pool->idle_by_age;
    while (!list_is_empty(idle) && container_of(idle->next, block, age_link)->idle_since < pool->n_sweeps)
        release_oldest(pool);
    pool->n_sweeps++;
    return !list_is_empty(idle);
}
