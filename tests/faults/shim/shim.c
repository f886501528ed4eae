/* Makes the Nth call fail, of those with which tensord acquires something or talks to a peer or a device.
 *
 * A daemon that has this preloaded is under the plan in the file $TENSORD_FAULTS. Python attaches the package itself.
 * Every function here takes only integers and pointers, so one signature passes any of them on. */
#include "daemon/device/opencl/driver.h"
#include "proto/cuda_api.h"
#include "tests/faults/shim/rebind.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* injector.py has the same numbers and layout. */
typedef enum { MEMORY = 1, SYSTEM = 2, SOCKET = 4, DEVICE = 8 } kind;

typedef struct {
    int64_t first, n_failures; /* Calls from number `first` on fail, this many times. */
    _Atomic int64_t kinds;     /* Other calls do not count. */
    int64_t breaks_devices;    /* A driver's error is then something worse than a want of memory. */
    _Atomic int64_t n_calls;
    char call[40], file[256]; /* The first that failed, and where it was made. */
    uint64_t offset;
} plan;

static plan *current;
/* Of the attached objects, in this process. */
EXPORTED _Atomic int64_t faults_live_blocks;

typedef intptr_t word;
typedef enum { GIVES_NULL, GIVES_MINUS_ONE, GIVES_ERRNO, GIVES_MINUS_ERRNO, GIVES_CUDA, GIVES_OPENCL } convention;

typedef struct {
    const char *name;
    void *replacement;
    kind kind;
    convention gives;
    int error;
    int n_before_error; /* Arguments, for an OpenCL function whose last is where its error goes. */
    word (*real)(word, ...);
} hook;

/* X(name, kind, convention, errno) */
#define SYSTEM_FUNCTIONS(X)                                                                                            \
    X(malloc, MEMORY, NULL, ENOMEM)                                                                                    \
    X(calloc, MEMORY, NULL, ENOMEM)                                                                                    \
    X(realloc, MEMORY, NULL, ENOMEM)                                                                                   \
    X(reallocarray, MEMORY, NULL, ENOMEM)                                                                              \
    X(strdup, MEMORY, NULL, ENOMEM)                                                                                    \
    X(strndup, MEMORY, NULL, ENOMEM)                                                                                   \
    X(posix_memalign, MEMORY, ERRNO, ENOMEM)                                                                           \
    X(mmap, SYSTEM, MINUS_ONE, ENOMEM)                                                                                 \
    X(mremap, SYSTEM, MINUS_ONE, ENOMEM)                                                                               \
    X(madvise, SYSTEM, MINUS_ONE, ENOMEM)                                                                              \
    X(memfd_create, SYSTEM, MINUS_ONE, ENOMEM)                                                                         \
    X(ftruncate, SYSTEM, MINUS_ONE, EFBIG)                                                                             \
    X(fallocate, SYSTEM, MINUS_ONE, ENOSPC)                                                                            \
    X(posix_fallocate, SYSTEM, ERRNO, ENOSPC)                                                                          \
    X(fchmod, SYSTEM, MINUS_ONE, ENOMEM)                                                                               \
    X(fstat, SYSTEM, MINUS_ONE, ENOMEM)                                                                                \
    X(fcntl, SYSTEM, MINUS_ONE, ENOLCK)                                                                                \
    X(open, SYSTEM, MINUS_ONE, ENFILE)                                                                                 \
    X(opendir, SYSTEM, NULL, ENOMEM)                                                                                   \
    X(iconv_open, SYSTEM, MINUS_ONE, ENOMEM)                                                                           \
    X(fopencookie, SYSTEM, NULL, ENOMEM)                                                                               \
    X(pread, SYSTEM, MINUS_ONE, ENOMEM)                                                                                \
    X(write, SYSTEM, MINUS_ONE, ENOSPC)                                                                                \
    X(fsync, SYSTEM, MINUS_ONE, ENOSPC)                                                                                \
    X(linkat, SYSTEM, MINUS_ONE, ENOSPC)                                                                               \
    X(rename, SYSTEM, MINUS_ONE, ENOSPC)                                                                               \
    X(mkdtemp, SYSTEM, NULL, ENOSPC)                                                                                   \
    X(mkostemp, SYSTEM, MINUS_ONE, ENOSPC)                                                                             \
    X(socket, SYSTEM, MINUS_ONE, ENOMEM)                                                                               \
    X(socketpair, SYSTEM, MINUS_ONE, ENOMEM)                                                                           \
    X(bind, SYSTEM, MINUS_ONE, ENOMEM)                                                                                 \
    X(accept4, SYSTEM, MINUS_ONE, ENOMEM)                                                                              \
    X(pipe2, SYSTEM, MINUS_ONE, ENFILE)                                                                                \
    X(eventfd, SYSTEM, MINUS_ONE, ENOMEM)                                                                              \
    X(timerfd_create, SYSTEM, MINUS_ONE, ENOMEM)                                                                       \
    X(epoll_create1, SYSTEM, MINUS_ONE, ENOMEM)                                                                        \
    X(epoll_ctl, SYSTEM, MINUS_ONE, ENOMEM)                                                                            \
    X(syscall, SYSTEM, MINUS_ONE, ENOMEM)                                                                              \
    X(pthread_create, SYSTEM, ERRNO, EAGAIN)                                                                           \
    X(posix_spawnp, SYSTEM, ERRNO, EAGAIN)                                                                             \
    X(uv_loop_init, SYSTEM, MINUS_ERRNO, ENOMEM)                                                                       \
    X(uv_async_init, SYSTEM, MINUS_ERRNO, ENOMEM)                                                                      \
    X(uv_poll_init, SYSTEM, MINUS_ERRNO, ENOMEM)                                                                       \
    X(sd_listen_fds_with_names, SYSTEM, MINUS_ERRNO, ENOMEM)                                                           \
    X(sd_pid_notify_with_fds, SYSTEM, MINUS_ERRNO, ENOMEM)                                                             \
    X(sd_notify_barrier, SYSTEM, MINUS_ERRNO, ENOMEM)                                                                  \
    X(send, SOCKET, MINUS_ONE, ENOBUFS)                                                                                \
    X(sendmsg, SOCKET, MINUS_ONE, ETOOMANYREFS)                                                                        \
    X(recv, SOCKET, MINUS_ONE, ENOMEM)                                                                                 \
    X(recvmsg, SOCKET, MINUS_ONE, ENOMEM)

/* ---- Failing ---- */

static bool is_failing(int64_t number) {
    return number >= current->first && number - current->first < current->n_failures;
}

static bool strikes(const hook *h, const void *caller) {
    if (!(current->kinds & h->kind))
        return false;
    const int64_t number = ++current->n_calls;
    Dl_info object;
    if (number == current->first && dladdr(caller, &object)) {
        snprintf(current->file, sizeof current->file, "%s", object.dli_fname);
        current->offset = (uint64_t)((const char *)caller - 1 - (const char *)object.dli_fbase);
        snprintf(current->call, sizeof current->call, "%s", h->name);
    }
    /* If the plan has ended meanwhile, the injector may have read n_calls too early to learn of a failure. */
    return is_failing(number) && current->kinds;
}

static word fail(const hook *h, const word *arguments) {
    enum { CUDA_ERROR_UNKNOWN = 999 };
    if (h->gives == GIVES_CUDA)
        return current->breaks_devices ? (word)CUDA_ERROR_UNKNOWN : (word)CUDA_ERROR_OUT_OF_MEMORY;
    if (h->gives == GIVES_OPENCL) {
        const int32_t error = current->breaks_devices ? CL_OUT_OF_RESOURCES : CL_OUT_OF_HOST_MEMORY;
        if (h->n_before_error)
            *(int32_t *)arguments[h->n_before_error] = error; /* NOLINT(performance-no-int-to-ptr) */
        return h->n_before_error ? 0 : error;
    }
    errno = h->error;
    return h->gives == GIVES_NULL ? 0 : h->gives == GIVES_MINUS_ONE ? -1 : h->gives == GIVES_ERRNO ? errno : -errno;
}

static word pass_on(const hook *h, const word *a, const void *caller) {
    if (strikes(h, caller))
        return fail(h, a);
    const word result = h->real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
    if (h->kind == MEMORY && (h->gives == GIVES_NULL ? result != 0 : (int)result == 0))
        faults_live_blocks += strncmp(h->name, "realloc", strlen("realloc")) != 0 || !a[0];
    return result;
}

#define HOOK(name, symbol, ...)                                                                                        \
    static hook name##_hook;                                                                                           \
    static word name##_replacement(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j,     \
                                   word k) {                                                                           \
        return pass_on(&name##_hook, (word[]){a, b, c, d, e, f, g, h, i, j, k}, __builtin_return_address(0));          \
    }                                                                                                                  \
    static hook name##_hook = {symbol, name##_replacement, __VA_ARGS__, NULL};

/* The OpenCL functions that return an object, and where among their arguments the error goes. */
#define ERROR_AT(name, maker, index) (__builtin_strcmp(#name, #maker) == 0 ? (index) : 0)
#define N_BEFORE_ERROR(name)                                                                                           \
    (ERROR_AT(name, clCreateContext, 5) + ERROR_AT(name, clCreateCommandQueue, 3) +                                    \
     ERROR_AT(name, clCreateBuffer, 4) + ERROR_AT(name, clCreateProgramWithSource, 4) +                                \
     ERROR_AT(name, clCreateKernel, 2) + ERROR_AT(name, clEnqueueMapBuffer, 9))
#define SYSTEM_HOOK(name, kind, gives, error) HOOK(name, #name, kind, GIVES_##gives, error, 0)
#define CUDA_HOOK(name, suffix, parameters) HOOK(name, #name #suffix, DEVICE, GIVES_CUDA, 0, 0)
#define OPENCL_HOOK(name) HOOK(name, #name, DEVICE, GIVES_OPENCL, 0, N_BEFORE_ERROR(name))
SYSTEM_FUNCTIONS(SYSTEM_HOOK)
CUDA_FUNCTIONS(CUDA_HOOK)
OPENCL_FUNCTIONS(OPENCL_HOOK)

/* ---- Attaching ---- */

/* Giving something back does not fail, and nor does a driver's bookkeeping. */
static bool is_spared(const char *name) {
    static const char *const words[] = {"Release", "Free", "Destroy", "Unload", "Unmap", "Finish", "Error", "Current"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strstr(name, words[i]))
            return true;
    return false;
}

static hook *find_hook(const char *symbol) {
#define FIRST_LISTED(name, ...) &name##_hook,
#define ONLY_LISTED(name) &name##_hook,
    static hook *const hooks[] = {SYSTEM_FUNCTIONS(FIRST_LISTED) CUDA_FUNCTIONS(FIRST_LISTED)
                                      OPENCL_FUNCTIONS(ONLY_LISTED)};
    for (size_t i = 0; i < sizeof hooks / sizeof *hooks; i++)
        if (strcmp(hooks[i]->name, symbol) == 0)
            return is_spared(symbol) ? NULL : hooks[i];
    return NULL;
}

static void *hooked_dlsym(void *library, const char *symbol) {
    void *function = dlsym(library, symbol);
    hook *h = function ? find_hook(symbol) : NULL;
    if (!h)
        return function;
    h->real = function;
    return h->replacement;
}

static void counted_free(void *block) {
    faults_live_blocks -= block != NULL;
    free(block);
}

/* Waiting for memory would only make the tests slow. */
static int hurried_nanosleep(const struct timespec *length, struct timespec *left) {
    return current->kinds && is_failing(current->n_calls) ? 0 : nanosleep(length, left);
}

static void *replacement_for(const char *symbol) {
    if (strcmp(symbol, "dlsym") == 0)
        return hooked_dlsym;
    if (strcmp(symbol, "free") == 0)
        return counted_free;
    if (strcmp(symbol, "nanosleep") == 0)
        return hurried_nanosleep;
    return find_hook(symbol) ? hooked_dlsym(RTLD_DEFAULT, symbol) : NULL;
}

static void *original_of(const char *symbol) { return replacement_for(symbol) ? dlsym(RTLD_DEFAULT, symbol) : NULL; }

EXPORTED bool faults_attach(const char *file, plan *p);
bool faults_attach(const char *file, plan *p) {
    current = p;
    return rebind(file, replacement_for);
}

EXPORTED bool faults_detach(const char *file);
bool faults_detach(const char *file) { return rebind(file, original_of); }

__attribute__((constructor)) static void attach_daemon(void) {
    const char *path = getenv("TENSORD_FAULTS");
    if (!path || strcmp(program_invocation_short_name, "tensord") != 0)
        return;
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    plan *p = mmap(NULL, sizeof *p, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (p == MAP_FAILED || !faults_attach(NULL, p))
        abort();
    close(fd);
}
