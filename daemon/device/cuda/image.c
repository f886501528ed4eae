#include "daemon/device/gpu/backend.h"

GPU_EMBED(cuda_image, "kernels.fatbin");
GPU_EMBED(cuda_image_release, "release");
