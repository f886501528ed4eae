#include "client/lib/api/lifeline.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct lifeline {
    pid_t daemon;
    int fd;
    TAILQ_ENTRY(lifeline) link;
} lifeline;

/* A fork waits for this lock, so that its child finds every open socket in the list. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, lifeline) lifelines = TAILQ_HEAD_INITIALIZER(lifelines);
static bool forks_are_watched;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }

static void drop(lifeline *l) {
    TAILQ_REMOVE(&lifelines, l, link);
    close(l->fd);
    free(l);
}

static void after_fork_in_child(void) {
    for (lifeline *l = TAILQ_FIRST(&lifelines), *next; l; l = next) {
        next = TAILQ_NEXT(l, link);
        drop(l);
    }
    release_lock();
}

static void watch_forks(void) { forks_are_watched = pthread_atfork(take_lock, release_lock, after_fork_in_child) == 0; }

/* The owner's end stays clear of the standard streams, which a program that had closed them may later redirect. */
static int make_pair(int ends[2], int socket_type) {
    if (socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    const int first = ends[0];
    ends[0] = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    const int error = ends[0] < 0 ? errno : 0;
    close(first);
    if (error)
        close(ends[1]);
    return error;
}

int td_lifeline_open(int *fd, pid_t *daemon, int socket_type, td_launcher *launch, const char **argv) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lifeline *l = forks_are_watched ? malloc(sizeof *l) : NULL;
    if (!l)
        return ENOMEM;
    int ends[2];
    take_lock();
    int error = make_pair(ends, socket_type);
    if (error) {
        free(l);
    } else {
        *l = (lifeline){.fd = *fd = ends[0]};
        TAILQ_INSERT_TAIL(&lifelines, l, link);
        error = launch(&l->daemon, argv, ends[1]);
        close(ends[1]);
        if (error)
            drop(l);
        else
            *daemon = l->daemon;
    }
    release_lock();
    return error;
}

void td_lifeline_close(pid_t daemon) {
    take_lock();
    lifeline *l = TAILQ_FIRST(&lifelines);
    while (l && l->daemon != daemon)
        l = TAILQ_NEXT(l, link);
    if (l)
        drop(l);
    release_lock();
}
