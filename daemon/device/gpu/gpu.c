/* The device's methods, for the loop thread. */
#include "daemon/device/gpu/internal.h"
#include "daemon/device/gpu/switches.h"

#include <stdlib.h>
#include <string.h>

static gpu *gpu_of(device *d) { return container_of(d, gpu, device); }

static size_t charge_for(const device *d, size_t size) {
    return gpu_pool_charge(&container_of(d, gpu, device)->pool, size);
}

static td_code allocate(buffer **out, device *d, size_t size, td_status *st) {
    const size_t charge = device_charge(d, size);
    const size_t limit_bytes = d->limit_bytes + d->overdraft_bytes;
    if (d->in_use_bytes + charge > limit_bytes) {
        device_say_full(d, size, 0, st);
        return TD_RESOURCE_EXHAUSTED;
    }
    gpu_buffer *b = malloc(sizeof *b);
    if (!b)
        return td_fail_memory(st, "a device buffer");
    *b = (gpu_buffer){.buffer.memory.size = size, .charge = charge, .limit_bytes = limit_bytes};
    d->in_use_bytes += charge;
    *out = &b->buffer;
    return TD_OK;
}

static void free_buffer(buffer *freed) {
    gpu *g = gpu_of(freed->device);
    gpu_buffer *b = container_of(freed, gpu_buffer, buffer);
    g->device.in_use_bytes -= b->charge;
    if (!freed->memory.base) {
        free(b);
        return;
    }
    pthread_mutex_lock(&g->lock);
    list_append(&g->freed, &b->freed_link);
    if (!g->is_sweeping)
        pthread_cond_signal(&g->workers[GPU_MAIN_WORKER].wake);
    g->is_sweeping = true;
    pthread_mutex_unlock(&g->lock);
}

static int start_worker(gpu_worker *worker) {
    const int error = worker->is_running ? 0 : pthread_create(&worker->thread, NULL, gpu_worker_main, worker);
    worker->is_running = error == 0;
    return error;
}

static size_t transfer_bytes(const device_transfer *transfers, size_t n) {
    size_t total = 0;
    for (size_t i = 0; i < n; i++)
        total += transfers[i].size_bytes;
    return total;
}

static bool submit(device *d, device_work *work) {
    gpu *g = gpu_of(d);
    work->status.code = TD_OK;
    if (work->n_fresh + work->n_uploads + work->n_jobs + work->n_downloads == 0 && !work->export)
        return true;
    const size_t moved =
        transfer_bytes(work->uploads, work->n_uploads) + transfer_bytes(work->downloads, work->n_downloads);
    gpu_worker *worker = &g->workers[moved > GPU_STAGE_BYTES ? GPU_TRANSFER_WORKER : GPU_MAIN_WORKER];
    int error = start_worker(&g->workers[GPU_MAIN_WORKER]);
    if (error || (error = start_worker(worker))) {
        td_status_set(&work->status, TD_RESOURCE_EXHAUSTED, "cannot start a thread for %s: %s", d->name,
                      strerror(error));
        return true;
    }
    pthread_mutex_lock(&g->lock);
    list_append(&worker->works, &work->done.link);
    pthread_mutex_unlock(&g->lock);
    pthread_cond_signal(&worker->wake);
    return false;
}

static td_code check(device *d, td_status *st) {
    gpu *g = gpu_of(d);
    pthread_mutex_lock(&g->lock);
    *st = g->failure;
    pthread_mutex_unlock(&g->lock);
    return st->code;
}

static void close_device(device *d) {
    gpu *g = gpu_of(d);
    pthread_mutex_lock(&g->lock);
    g->is_closing = true;
    pthread_mutex_unlock(&g->lock);
    for (gpu_worker *worker = g->workers; worker < g->workers + GPU_N_WORKERS; worker++) {
        pthread_cond_signal(&worker->wake);
        if (worker->is_running)
            pthread_join(worker->thread, NULL);
    }
    gpu_collect_freed(g);
    gpu_pool_deinit(&g->pool);
    g->backend->methods->close(g->backend);
    free(g);
}

device *gpu_new(gpu_backend *backend, size_t device_bytes, const device_options *options) {
    static const device_methods methods = {.allocate = allocate,
                                           .charge = charge_for,
                                           .free = free_buffer,
                                           .submit = submit,
                                           .check = check,
                                           .close = close_device};
    gpu *g = malloc(sizeof *g);
    if (!g) {
        backend->methods->close(backend);
        return NULL;
    }
    /* The daemon's clients use the same GPU. */
    const size_t limit_bytes = options->limit_bytes ? options->limit_bytes : device_bytes / 2;
    *g = (gpu){.device = {.methods = &methods, .limit_bytes = limit_bytes},
               .backend = backend,
               .mailbox = options->mailbox,
               .lock = PTHREAD_MUTEX_INITIALIZER,
               .driver_lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&g->freed);
    gpu_pool_init(&g->pool, backend, gpu_switch_is_on("exact"));
    for (gpu_worker *worker = g->workers; worker < g->workers + GPU_N_WORKERS; worker++) {
        *worker = (gpu_worker){.gpu = g, .wake = PTHREAD_COND_INITIALIZER};
        list_init(&worker->works);
    }
    return &g->device;
}
