/* Counting who holds a device's memory. Each buffer counts once in a count, for the first holder that is asked. */
#ifndef DAEMON_MEMORY_USAGE_H
#define DAEMON_MEMORY_USAGE_H

#include "daemon/objects/object.h"

typedef struct {
    const device *device;
    uint64_t stamp, ignored_stamp;
} usage;

/* Starts a count of one device, or with NULL of every device. */
usage usage_start(const device *d);
/* Starts a count that leaves out what an earlier one has met. Only such counts may have been taken since that one. */
usage usage_without(const usage *earlier);
/* The size of the buffers that the object keeps alive, and that this count has not met yet. */
size_t usage_count(const usage *c, object *o);

#endif
