/* Finding out who holds a device's memory. Each buffer counts once in a census, for the first holder that is asked. */
#ifndef DAEMON_OBJECTS_USAGE_H
#define DAEMON_OBJECTS_USAGE_H

#include "daemon/device/device.h"
#include "daemon/objects/object.h"

typedef struct {
    const device *device;
    uint64_t stamp, ignored_stamp;
} usage;

/* With NULL, it is of every device. */
usage usage_start(const device *d);
/* One that leaves out what an earlier one has met, as long as only others like it have been taken since. */
usage usage_without(const usage *earlier);
/* The size of the buffers that the object keeps alive, and that this census has not met yet. */
size_t usage_count(const usage *c, const object *o);

#endif
