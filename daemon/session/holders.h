/* Who keeps a device's memory alive. Each buffer counts once in a count, for the first holder that is asked. */
#ifndef DAEMON_SESSION_HOLDERS_H
#define DAEMON_SESSION_HOLDERS_H

#include "daemon/session/session.h"

typedef struct {
    const device *device;
    uint64_t stamp, ignored_stamp;
    size_t found_bytes; /* Only during usage_count. */
} usage;

/* Whether counting must be a chore: the store is large, or a chore is counting. */
bool usage_is_long(void);
/* Counts go between these. They leave stamps, so in a chore the first waits until no other is counting. A count that
 * takes turns sees each holder as it is when its turn comes, and no session is freed meanwhile. */
void usage_begin(void);
void usage_end(void);
bool usage_is_under_way(void);

/* Starts a count of one device, or with NULL of every device. */
usage usage_start(const device *d);
/* Starts a count that leaves out what an earlier one has met. Only such counts may have been taken since that one. */
usage usage_without(const usage *earlier);
/* The size of the buffers that the object keeps alive, and that this count has not met yet. */
size_t usage_count(const usage *c, object *o);

#define ANY_KIND (~0U)

/* Each of these adds one sort of holder to a count, and returns the bytes that were new to it. */
size_t holders_count_handles(const usage *c, const table *handles, unsigned kinds);
size_t holders_count_names(const usage *c, const service *s);
size_t holders_count_tickets(const usage *c, const service *s);
size_t holders_count_detached(const usage *c, const service *s);

/* Adds the device's largest holders to a message. */
void holders_name_largest(const service *s, const device *d, td_status *st);

#endif
