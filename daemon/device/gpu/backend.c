#include "daemon/device/gpu/backend.h"

#include <stdlib.h>
#include <string.h>

#define ROW(set, name, type) {#name, GPU_SET_##set, sizeof(type)},
const gpu_kernel_info gpu_kernels[GPU_N_KERNELS] = {GPU_KERNELS(ROW)};

/* Older GPUs and drivers take at most 4 KiB of arguments. */
#define FITS(set, name, type) _Static_assert(sizeof(type) <= 4096, #type " is too large for a launch");
GPU_KERNELS(FITS)

bool gpu_switch_is_on(const char *word) {
    const char *rest = getenv("TENSORD_GPU_DEBUG");
    while (rest && *rest) {
        const size_t length = strcspn(rest, ", ");
        if (length == strlen(word) && memcmp(rest, word, length) == 0)
            return true;
        rest += length + (rest[length] != '\0');
    }
    return false;
}
