/* Device and pinned memory. A device address points into a reserved range that the host cannot touch. The bytes are
 * elsewhere, start as 0xff, and are reached only through memory_behind. Addresses are reused as late as possible. */
#include "tests/cuda-emulator/emulator.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { GRANULE_BYTES = 2 << 20, N_GRANULES = 1 << 17, ALLOCATION_ALIGNMENT = 256 };

/* What cuMemCreate makes. It lives while it has its handle or a mapping. Once exported it is a memfd, which the kernel
 * keeps for other processes as the driver would: the bytes, and then the device's UUID. */
typedef struct {
    resource resource;
    char *bytes;
    size_t size;
    int refs;
    bool has_handle, is_shared;
    int fd; /* -1 unless this process has exported it. */
} storage;

/* What cuMemAddressReserve makes. cuMemAlloc makes one of each. */
typedef struct {
    resource resource;
    CUdeviceptr address;
    size_t size;
    storage *mapped;
    bool is_accessible, is_read_only, is_plain;
} range;

typedef struct {
    resource resource;
    char *bytes;
    size_t size;
} pinned_block;

static CUdeviceptr base;
static range *ranges[N_GRANULES];

static range *range_at(CUdeviceptr address) {
    const CUdeviceptr granule = (address - base) / GRANULE_BYTES;
    range *r = granule < N_GRANULES ? ranges[granule] : NULL;
    return r && r->resource.context == current ? r : NULL;
}

void *memory_behind(CUdeviceptr address, size_t size) {
    const range *r = range_at(address);
    if (!r || !r->is_accessible || address - r->address > r->size || size > r->size - (address - r->address))
        return NULL;
    return r->mapped->bytes + (address - r->address);
}

bool memory_is_read_only(CUdeviceptr address) {
    const range *r = range_at(address);
    return r && r->is_read_only;
}

/* With one to spare, so that an overrun never lands in a neighbour. */
static size_t granules_for(size_t size) { return (size + ALLOCATION_ALIGNMENT) / GRANULE_BYTES + 2; }

static void assign_granules(const range *r, range *owner) {
    for (size_t i = 0; i < granules_for(r->size); i++)
        ranges[(r->address - base) / GRANULE_BYTES + i] = owner;
}

static void range_deinit(resource *r) { assign_granules((range *)r, NULL); }

static range *range_new(size_t size, size_t skew) {
    static size_t next;
    if (!base) {
        void *all = mmap(NULL, (N_GRANULES + 1UL) * GRANULE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (all == MAP_FAILED)
            return NULL;
        base = ((uintptr_t)all / GRANULE_BYTES + 1) * GRANULE_BYTES;
    }
    for (size_t n_free = 0, n_seen = 0; n_free < granules_for(size); next++) {
        if (n_seen++ == 2 * N_GRANULES)
            return NULL;
        if (next == N_GRANULES)
            next = n_free = 0;
        n_free = ranges[next] ? 0 : n_free + 1;
    }
    range *r = resource_new(sizeof *r, "address range", range_deinit);
    r->address = base + (next - granules_for(size)) * GRANULE_BYTES + skew;
    r->size = size;
    assign_granules(r, r);
    return r;
}

static char *poisoned(size_t size) {
    char *bytes = malloc(size);
    return bytes ? memset(bytes, 0xff, size) : NULL;
}

static void storage_deinit(resource *r) {
    storage *s = (storage *)r;
    if (s->is_shared)
        munmap(s->bytes, s->size);
    else
        free(s->bytes);
    if (s->is_shared && s->fd < 0)
        return;
    if (s->fd >= 0)
        close(s->fd);
    current->used_bytes -= s->size;
    trace("free", "\"size\": %zu, \"used\": %zu", s->size, current->used_bytes);
}

static storage *storage_new(size_t size, bool has_handle) {
    char *bytes = size <= device_bytes() - current->used_bytes ? poisoned(size) : NULL;
    if (!bytes)
        return NULL;
    storage *s = resource_new(sizeof *s, "device memory", storage_deinit);
    *s = (storage){s->resource, bytes, size, 1, has_handle, false, -1};
    current->used_bytes += size;
    trace("allocate", "\"size\": %zu, \"used\": %zu, \"shareable\": %d", size, current->used_bytes, has_handle);
    return s;
}

static void storage_unref(storage *s) {
    if (--s->refs == 0)
        resource_free(&s->resource);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    CALL(true);
    if (size == 0)
        return complain(CUDA_ERROR_INVALID_VALUE, "an allocation is empty");
    storage *s = storage_new(size, false);
    range *r = s ? range_new(size, ALLOCATION_ALIGNMENT) : NULL;
    if (!r) {
        if (s)
            storage_unref(s);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    r->mapped = s;
    r->is_accessible = r->is_plain = true;
    *address = r->address;
    return CUDA_SUCCESS;
}

/* It does not wait for the streams, so a command that still needs the memory faults. */
CUresult cuMemFree(CUdeviceptr address) {
    CALL(true);
    range *r = range_at(address);
    if (!r || !r->is_plain || r->address != address)
        return complain(CUDA_ERROR_INVALID_VALUE, "%#llx did not come from cuMemAlloc", address);
    storage_unref(r->mapped);
    resource_free(&r->resource);
    return CUDA_SUCCESS;
}

static bool is_here(cuda_location location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == current->device;
}

static bool is_understood(const CUmemAllocationProp *properties) {
    return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_here(properties->location) &&
           properties->requested_handle_types == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

static bool is_granules(size_t size) { return size > 0 && size % GRANULE_BYTES == 0; }

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties, unsigned option) {
    CALL(true);
    *size = GRANULE_BYTES;
    return is_understood(properties) && option == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    CALL(true);
    if (!is_granules(size) || !is_understood(properties) || flags)
        return complain(CUDA_ERROR_INVALID_VALUE, "cuMemCreate of %zu bytes has a bad argument", size);
    *handle = (uintptr_t)storage_new(size, true);
    return *handle ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static storage *storage_of(CUmemGenericAllocationHandle handle) {
    storage *s = (storage *)(uintptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
    return resource_is(s, "device memory") && s->has_handle ? s : NULL;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    CALL(true);
    storage *s = storage_of(handle);
    if (!s)
        return complain(CUDA_ERROR_INVALID_VALUE, "cuMemRelease has no handle to release");
    s->has_handle = false;
    storage_unref(s);
    return CUDA_SUCCESS;
}

static char *map_shared(int fd, size_t size) {
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return bytes == MAP_FAILED ? NULL : bytes;
}

static bool move_to_memfd(storage *s) {
    const cuda_uuid uuid = device_uuid(current->device);
    const int fd = memfd_create("cuda-emulator", MFD_CLOEXEC);
    if (fd < 0)
        return false;
    char *bytes = pwrite(fd, &uuid, sizeof uuid, (off_t)s->size) == sizeof uuid ? map_shared(fd, s->size) : NULL;
    if (!bytes) {
        close(fd);
        return false;
    }
    memcpy(bytes, s->bytes, s->size);
    free(s->bytes);
    s->bytes = bytes;
    s->fd = fd;
    return s->is_shared = true;
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle, unsigned type,
                                      unsigned long long flags) {
    CALL(true);
    storage *s = storage_of(handle);
    if (!s || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
        return complain(CUDA_ERROR_INVALID_VALUE, "cuMemExportToShareableHandle has a bad argument");
    const int fd = s->is_shared || move_to_memfd(s) ? fcntl(s->fd, F_DUPFD_CLOEXEC, 0) : -1;
    memcpy(descriptor, &fd, sizeof fd);
    return fd < 0 ? ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor, unsigned type) {
    CALL(true);
    const int fd = (int)(intptr_t)descriptor;
    const cuda_uuid here = device_uuid(current->device);
    cuda_uuid there;
    struct stat file;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fstat(fd, &file) < 0 ||
        pread(fd, &there, sizeof there, file.st_size - (off_t)sizeof there) != sizeof there ||
        memcmp(&here, &there, sizeof here) != 0)
        return complain(CUDA_ERROR_INVALID_VALUE, "descriptor %d is not memory of this device", fd);
    const size_t size = (size_t)file.st_size - sizeof there;
    char *bytes = map_shared(fd, size);
    if (!bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    storage *s = resource_new(sizeof *s, "device memory", storage_deinit);
    *s = (storage){s->resource, bytes, size, 1, true, true, -1};
    trace("import", "\"size\": %zu", size);
    *handle = (uintptr_t)s;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    CALL(true);
    if (!is_granules(size) || (alignment && GRANULE_BYTES % alignment) || hint || flags)
        return complain(CUDA_ERROR_INVALID_VALUE, "cuMemAddressReserve of %zu bytes has a bad argument", size);
    const range *r = range_new(size, 0);
    *address = r ? r->address : 0;
    return r ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Only whole reservations are emulated. */
static range *reservation(CUdeviceptr address, size_t size, bool is_mapped) {
    range *r = range_at(address);
    if (r && !r->is_plain && r->address == address && r->size == size && (r->mapped != NULL) == is_mapped)
        return r;
    complain(CUDA_ERROR_INVALID_VALUE, "%#llx is no %smapped range of %zu bytes", address, is_mapped ? "" : "un", size);
    return NULL;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    CALL(true);
    range *r = reservation(address, size, false);
    if (r)
        resource_free(&r->resource);
    return r ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    CALL(true);
    range *r = reservation(address, size, false);
    storage *s = storage_of(handle);
    if (!r || !s || size != s->size || offset || flags)
        return complain(CUDA_ERROR_INVALID_VALUE, "cuMemMap has a bad argument");
    r->mapped = s;
    s->refs++;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    CALL(true);
    range *r = reservation(address, size, true);
    if (!r)
        return CUDA_ERROR_INVALID_VALUE;
    storage_unref(r->mapped);
    r->mapped = NULL;
    r->is_accessible = r->is_read_only = false;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t n) {
    CALL(true);
    range *r = reservation(address, size, true);
    if (!r || n != 1 || !is_here(access->location) ||
        (access->flags != CU_MEM_ACCESS_FLAGS_PROT_READ && access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
        return complain(CUDA_ERROR_INVALID_VALUE, "cuMemSetAccess has a bad argument");
    r->is_accessible = true;
    r->is_read_only = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READ;
    return CUDA_SUCCESS;
}

static void pinned_deinit(resource *r) { free(((pinned_block *)r)->bytes); }

static pinned_block *pinned_holding(const char *host, size_t size) {
    list_for_each(node, &current->resources) {
        pinned_block *p = container_of(node, pinned_block, resource.link);
        if (p->resource.deinit == pinned_deinit && size <= p->size &&
            (uintptr_t)host - (uintptr_t)p->bytes <= p->size - size)
            return p;
    }
    return NULL;
}

bool memory_is_pinned(const void *host, size_t size) { return pinned_holding(host, size) != NULL; }

CUresult cuMemHostAlloc(void **pinned, size_t size, unsigned flags) {
    CALL(true);
    if (flags || size == 0)
        return complain(CUDA_ERROR_INVALID_VALUE, "cuMemHostAlloc has a bad argument");
    if (!(*pinned = poisoned(size)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    pinned_block *p = resource_new(sizeof *p, "pinned memory", pinned_deinit);
    *p = (pinned_block){p->resource, *pinned, size};
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pinned) {
    CALL(true);
    pinned_block *p = pinned_holding(pinned, 1);
    if (!p || p->bytes != pinned)
        return complain(CUDA_ERROR_INVALID_VALUE, "%p did not come from cuMemHostAlloc", pinned);
    resource_free(&p->resource);
    return CUDA_SUCCESS;
}
