/* A libcuda.so.1 that runs tensord's kernel source on the CPU, and is stricter than the real driver wherever that can
 * expose a bug. docs/gpu.md lists its settings. Every complaint is a line on standard error that starts with
 * "cuda-emulator:". One lock covers all its state, and kernels run under it. */
#ifndef TESTS_CUDA_EMULATOR_EMULATOR_H
#define TESTS_CUDA_EMULATOR_EMULATOR_H

#include "daemon/base/list.h"
#include "proto/cuda_api.h"

#include <stdint.h>

/* Each function is defined by the name that the daemon calls it, and exported by the name that the driver has. */
#define EXPORT(name, suffix, parameters)                                                                               \
    __attribute__((visibility("default"))) CUresult name parameters __asm__(#name #suffix);
CUDA_FUNCTIONS(EXPORT)
/* Only the tests call this one, as a framework would. */
EXPORT(cuMemsetD8, _v2, (CUdeviceptr to, unsigned char value, size_t size))

enum {
    ERROR_INVALID_DEVICE = 101,
    ERROR_INVALID_IMAGE = 200,
    ERROR_INVALID_CONTEXT = 201,
    ERROR_OPERATING_SYSTEM = 304,
    ERROR_INVALID_HANDLE = 400,
    ERROR_NOT_FOUND = 500,
    ERROR_ILLEGAL_ADDRESS = 700, /* This and the rest are sticky. */
    ERROR_MISALIGNED_ADDRESS = 716,
    ERROR_LAUNCH_FAILED = 719
};

struct CUctx_st {
    CUdevice device;
    int refs;
    CUresult sticky;
    size_t used_bytes;
    list resources;
};

/* Whatever a context must see freed. It is the start of a block from malloc. */
typedef struct resource {
    list link;
    CUcontext context;
    const char *what;
    void (*deinit)(struct resource *r); /* May be NULL. */
} resource;

void *resource_new(size_t size, const char *what, void (*deinit)(resource *r)); /* Zeroed, in the current context. */
void resource_free(resource *r);
/* Whether this is a live resource of that kind in the current context. Complains if not. */
bool resource_is(const void *pointer, const char *what);

extern _Thread_local CUcontext current;

/* A call holds the lock until it returns. It fails at once if a failure is injected, or if it needs a context and the
 * thread has none or a broken one. */
CUresult call_begin(const char *function, bool needs_context);
void call_end(const CUresult *begun);
#define CALL(needs_context)                                                                                            \
    __attribute__((cleanup(call_end))) const CUresult begun = call_begin(__func__, (needs_context));                   \
    if (begun != CUDA_SUCCESS)                                                                                         \
    return begun
/* Lets other threads call for a moment. */
void call_pause(void);

/* Returns the error, and breaks the current context if it is sticky. */
CUresult complain(CUresult error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Adds a JSON object to the trace. The format gives its members after the first few. */
void trace(const char *event, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* $CUDA_EMULATOR_<name>, or NULL. */
#define SETTING(name) getenv("CUDA_EMULATOR_" name)
size_t device_bytes(void);
cuda_uuid device_uuid(CUdevice device);

/* The bytes behind a range that lies in one allocation of the current context, or NULL. */
void *memory_behind(CUdeviceptr address, size_t size);
/* Whether the address lies in a mapping of the current context that may only be read. */
bool memory_is_read_only(CUdeviceptr address);
bool memory_is_pinned(const void *host, size_t size);

struct CUfunc_st {
    const char *name;
    size_t args_bytes;
    void (*thread)(const void *args);
    struct CUfunc_st *next;
};

void kernel_register(CUfunction kernel);
/* Runs every block, or stops after one that breaks the context. */
void grid_run(CUfunction kernel, unsigned n_blocks, unsigned n_threads, const void *args);

#endif
