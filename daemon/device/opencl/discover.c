#include "daemon/device/opencl/opencl.h"

#include "daemon/device/gpu/gpu.h"
#include "daemon/device/gpu/switches.h"
#include "daemon/device/opencl/internal.h"
#include "proto/library.h"
#include "proto/text.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64, TEXT_BYTES = 1024 };

opencl_driver opencl;

td_code opencl_check(int32_t error, const char *function, td_status *st) {
    if (error == CL_SUCCESS)
        return TD_OK;
    /* A call that gives one of these has done nothing. A command that has gone wrong shows when it is waited for. */
    const bool is_full =
        error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_RESOURCES || error == CL_OUT_OF_HOST_MEMORY;
    /* A kernel's own limit on work-groups can be lower than its device's. */
    const td_code code = is_full                               ? TD_RESOURCE_EXHAUSTED
                         : error == CL_INVALID_WORK_GROUP_SIZE ? TD_UNIMPLEMENTED
                                                               : TD_INTERNAL;
#define NAMED(name, value) {name, #name},
    static const struct {
        int32_t error;
        const char *name;
    } names[] = {OPENCL_ERRORS(NAMED)};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].error == error)
            return td_fail(st, code, "%s gave %s", function, names[i].name);
    return td_fail(st, code, "%s gave OpenCL error %d", function, error);
}

#define ASK(id, what, variable, st) OPENCL(st, clGetDeviceInfo, id, what, sizeof(variable), &(variable), NULL)

static td_code check_usable(cl_device_id id, const char *name, const char *version, td_status *st) {
    size_t group_size;
    uint32_t is_little_endian, has_compiler;
    TD_TRY(ASK(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, group_size, st));
    TD_TRY(ASK(id, CL_DEVICE_ENDIAN_LITTLE, is_little_endian, st));
    TD_TRY(ASK(id, CL_DEVICE_COMPILER_AVAILABLE, has_compiler, st));
    const char *lack = strverscmp(version, "OpenCL 1.2") < 0 ? "OpenCL 1.2"
                       : group_size < GPU_THREADS            ? "work-groups of 256"
                       : !is_little_endian                   ? "little-endian memory"
                       : !has_compiler                       ? "a compiler"
                                                             : NULL;
    return lack ? td_fail(st, TD_UNAVAILABLE, "%s lacks %s", TD_QUOTED(name), lack) : TD_OK;
}

static td_code make_device(device **out, opencl_device found, const device_options *options, td_status *st) {
    char name[TEXT_BYTES], version[TEXT_BYTES];
    uint64_t size, float32, float64;
    TD_TRY(ASK(found.id, CL_DEVICE_NAME, name, st));
    TD_TRY(ASK(found.id, CL_DEVICE_VERSION, version, st));
    TD_TRY(check_usable(found.id, name, version, st));
    TD_TRY(ASK(found.id, CL_DEVICE_GLOBAL_MEM_SIZE, size, st));
    TD_TRY(ASK(found.id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, found.max_allocation_bytes, st));
    TD_TRY(ASK(found.id, CL_DEVICE_SINGLE_FP_CONFIG, float32, st));
    TD_TRY(ASK(found.id, CL_DEVICE_DOUBLE_FP_CONFIG, float64, st));
    found.has_float64 = float64 != 0 && !gpu_switch_is_on("no-float64");
    found.has_exact_division = float32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    gpu_backend *backend = opencl_backend_new(&found);
    device *d = backend ? gpu_new(backend, size, options) : NULL;
    if (!d)
        return td_fail_memory(st, "a device");
    snprintf(d->description, sizeof d->description, "%.60s, %s, %.10s%s%s%s", TD_QUOTED(name), TD_SIZE_TEXT(size),
             TD_QUOTED(version), found.has_float64 ? "" : ", no float64 arithmetic",
             float32 & CL_FP_DENORM ? "" : ", no float32 denormals",
             found.has_exact_division ? "" : ", inexact division");
    *out = d;
    return TD_OK;
}

static td_code list_platforms(cl_platform_id *platforms, uint32_t *n, td_status *st) {
#define SYMBOL(result, name, parameters) {#name, &opencl.name},
    static const td_symbol symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};
    TD_TRY(td_library_load("libOpenCL.so.1", "the OpenCL loader", symbols, sizeof symbols / sizeof *symbols, st));
    const int32_t error = opencl.clGetPlatformIDs(MAX_PLATFORMS, platforms, n);
    if (error == CL_PLATFORM_NOT_FOUND_KHR)
        return td_fail(st, TD_UNAVAILABLE, "no OpenCL driver is installed");
    return opencl_check(error, "clGetPlatformIDs", st);
}

/* GPUs come first, so that opencl:0 is one if there is one. */
static size_t find_devices(device **out, size_t capacity, const device_options *options, td_status *why_none) {
    static const uint64_t types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU};
    cl_platform_id platforms[MAX_PLATFORMS];
    uint32_t n_platforms;
    if (list_platforms(platforms, &n_platforms, why_none) != TD_OK)
        return 0;
    td_status_set(why_none, TD_UNAVAILABLE, "the OpenCL drivers find no device");
    size_t n = 0;
    for (size_t type = 0; type < sizeof types / sizeof *types; type++) {
        for (uint32_t p = 0; p < n_platforms && p < MAX_PLATFORMS; p++) {
            cl_device_id ids[MAX_DEVICES];
            uint32_t n_ids;
            const int32_t error = opencl.clGetDeviceIDs(platforms[p], types[type], MAX_DEVICES, ids, &n_ids);
            /* One driver that cannot list its devices must not hide those of the others, unless that will pass. */
            if (error == CL_OUT_OF_HOST_MEMORY && opencl_check(error, "clGetDeviceIDs", why_none) != TD_OK)
                return n;
            for (uint32_t i = 0; error == CL_SUCCESS && i < n_ids && i < MAX_DEVICES && n < capacity; i++) {
                const opencl_device found = {platforms[p], ids[i], .is_cpu = types[type] == CL_DEVICE_TYPE_CPU};
                const td_code code = make_device(&out[n], found, options, why_none);
                if (code == TD_RESOURCE_EXHAUSTED)
                    return n;
                if (code != TD_OK)
                    continue;
                snprintf(out[n]->name, sizeof out[n]->name, "opencl:%hu", (unsigned short)n);
                n++;
            }
        }
    }
    return n;
}

/* A driver built on LLVM replaces the thread's signal stack, which ASan then fails to free. */
size_t opencl_discover(device **out, size_t capacity, const device_options *options, td_status *why_none) {
    stack_t signal_stack;
    sigaltstack(NULL, &signal_stack);
    const size_t n = find_devices(out, capacity, options, why_none);
    sigaltstack(&signal_stack, NULL);
    return n;
}
