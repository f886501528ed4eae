#include "daemon/device/opencl/driver.h"

#include "proto/library.h"

/* clang-format off */
#define NAMED_ERRORS(X)                                                                                                \
    X(CL_DEVICE_NOT_FOUND) X(CL_DEVICE_NOT_AVAILABLE) X(CL_MEM_OBJECT_ALLOCATION_FAILURE) X(CL_OUT_OF_RESOURCES)       \
    X(CL_OUT_OF_HOST_MEMORY) X(CL_BUILD_PROGRAM_FAILURE) X(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)               \
    X(CL_INVALID_COMMAND_QUEUE) X(CL_INVALID_WORK_GROUP_SIZE) X(CL_INVALID_BUFFER_SIZE) X(CL_PLATFORM_NOT_FOUND_KHR)
/* clang-format on */

opencl_driver opencl;

td_code opencl_load(td_status *st) {
#define SYMBOL(name) {#name, &opencl.name},
    static const td_symbol symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};
    return td_library_load("libOpenCL.so.1", "the OpenCL loader", symbols, sizeof symbols / sizeof *symbols, st);
}

td_code opencl_check(cl_int error, const char *function, td_status *st) {
    if (error == CL_SUCCESS)
        return TD_OK;
    /* A call that gives one of these errors has done nothing. A failed command shows when it is waited for. */
    const bool is_full =
        error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_RESOURCES || error == CL_OUT_OF_HOST_MEMORY;
    /* A kernel's own limit on work-groups can be lower than its device's. */
    const td_code code = is_full                               ? TD_RESOURCE_EXHAUSTED
                         : error == CL_INVALID_WORK_GROUP_SIZE ? TD_UNIMPLEMENTED
                                                               : TD_INTERNAL;
#define NAMED(name) {name, #name},
    static const struct {
        cl_int error;
        const char *name;
    } names[] = {NAMED_ERRORS(NAMED)};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].error == error)
            return td_fail(st, code, "%s gave %s", function, names[i].name);
    return td_fail(st, code, "%s gave OpenCL error %d", function, error);
}
