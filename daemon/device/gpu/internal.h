/* What gpu.c, on the loop thread, shares with the workers. */
#ifndef DAEMON_DEVICE_GPU_INTERNAL_H
#define DAEMON_DEVICE_GPU_INTERNAL_H

#include "daemon/device/gpu/gpu.h"
#include "daemon/device/gpu/plan.h"
#include "daemon/device/gpu/pool.h"

typedef struct {
    buffer buffer; /* Its memory's `base` is a gpu_place of the pool's. */
    size_t charge;
    bool is_fresh; /* Only while a worker looks into a failure. */
    list freed_link;
    size_t limit_bytes; /* The budget that it was charged under, with any overdraft. */
} gpu_buffer;

typedef struct gpu gpu;

/* A thread with a stream. It runs one work at a time to its end, so works need no ordering on the device. Long
 * transfers have a worker of their own, where they overlap other clients' kernels and delay none. */
enum { GPU_MAIN_WORKER, GPU_TRANSFER_WORKER, GPU_N_WORKERS };
typedef struct {
    gpu *gpu;
    pthread_t thread;
    bool is_running;
    pthread_cond_t wake;
    list works;

    gpu_queue queue; /* These are the thread's own. They are made for its first work. */
    gpu_tables *tables;
    unsigned prepared_sets;
} gpu_worker;

struct gpu {
    device device;
    gpu_backend *backend;
    mailbox *mailbox;
    gpu_worker workers[GPU_N_WORKERS];

    pthread_mutex_t lock; /* Never held in the driver. For the workers' works, and these: */
    list freed;           /* Buffers whose memory has yet to go back to the pool. */
    bool is_sweeping;     /* The main worker will look at `freed` without being woken. */
    bool is_closing;
    td_status failure; /* Why every work fails, once one has failed for good. */

    pthread_mutex_t driver_lock; /* Never taken by the loop. For these: */
    bool is_open;
    gpu_pool pool;
};

void *gpu_worker_main(void *context); /* Takes a gpu_worker. */
/* The caller holds driver_lock, or the workers have ended. */
void gpu_collect_freed(gpu *g);

#endif
