/* Device memory, kept for reuse. The pool calls the driver, so it is not for the loop thread. Its user locks it.
 *
 * The driver's allocations are blocks of whole granules. A buffer above half a granule has a block to itself, which
 * can therefore be shared with another process. Smaller ones share a granule, halved until it fits. */
#ifndef DAEMON_DEVICE_GPU_POOL_H
#define DAEMON_DEVICE_GPU_POOL_H

#include "daemon/base/list.h"
#include "daemon/device/gpu/backend.h"

enum { GPU_GRANULE_BYTES = 2 << 20, GPU_LEAST_PART_BYTES = 256, GPU_N_PART_SIZES = 13, GPU_N_IDLE_BINS = 64 };

typedef struct {
    gpu_backend *backend;
    /* Every buffer is an allocation of its own size, and is never reused, so that memory checkers see its ends. */
    bool is_exact;
    size_t limit_bytes, held_bytes; /* These count blocks, idle ones too. The latest take sets the limit. */
    list free_parts[GPU_N_PART_SIZES];
    list idle_by_size[GPU_N_IDLE_BINS], idle_by_age;
    uint64_t n_sweeps;
} gpu_pool;

void gpu_pool_init(gpu_pool *pool, gpu_backend *backend, bool is_exact);
/* Every place must have been given back. */
void gpu_pool_deinit(gpu_pool *pool);

/* What a buffer of this size really takes. This function needs no lock. */
size_t gpu_pool_charge(const gpu_pool *pool, size_t size);
/* If there is no room, the message is to follow "no room for SIZE on DEVICE: ". */
td_code gpu_pool_take(gpu_place **out, gpu_pool *pool, size_t charge, size_t limit_bytes, td_status *st);
/* No command may refer to the place any more. */
void gpu_pool_give(gpu_pool *pool, gpu_place *place);
/* Calls export_memory for a buffer that has a block to itself. That block is never reused. */
td_code gpu_pool_export(gpu_pool *pool, gpu_place *place, int *descriptor, td_status *st);
/* Releases the blocks that have been idle since before the last sweep. Returns whether others are idle. */
bool gpu_pool_sweep(gpu_pool *pool);

#endif
