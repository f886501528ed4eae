/* The service manager that started the daemon, if there is one: what it passed in, what it is told, and its store of
 * descriptors. libsystemd is loaded only then. Without supervisor_init, there is none. For the loop's thread. */
#ifndef DAEMON_BASE_SUPERVISOR_H
#define DAEMON_BASE_SUPERVISOR_H

#include "proto/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int fd;
    const char *name;
} supervisor_file;

/* Call this before any thread starts, since it changes the environment. */
td_code supervisor_init(td_status *st);

/* The socket that was passed in, or -1. The caller owns it. */
int supervisor_socket(void);

bool supervisor_is_listening(void);
/* Sends assignments such as "READY=1", one a line. */
void supervisor_notify(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* How long the daemon may go without sending "WATCHDOG=1". 0 for any time. */
uint64_t supervisor_watchdog_ms(void);

bool supervisor_has_store(void);
/* The manager drops any more descriptors without a word, so the caller counts. */
size_t supervisor_store_capacity(void);
/* Replaces any descriptor of that name. Returns once the manager has a copy, and works with no descriptor free. After a
 * failure the manager may have a copy too. Names come back in one environment variable of at most 128 KiB: keep them to
 * 14 characters, and without a colon. */
td_code supervisor_store(int fd, const char *name, td_status *st);
/* Drops every descriptor of that name. */
void supervisor_forget(const char *name);
/* What earlier daemons stored, in no order. The caller owns the descriptors; the names last for ever. */
size_t supervisor_stored(const supervisor_file **out);

#endif
