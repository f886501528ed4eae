#include "daemon/device/gpu/backend.h"

GPU_EMBED(opencl_source, "kernels.cl");
