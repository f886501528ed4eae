/* Finding out who holds a device's memory. Each buffer counts once in a census, for the first holder that is asked. */
#ifndef DAEMON_OBJECTS_USAGE_H
#define DAEMON_OBJECTS_USAGE_H

#include "daemon/device/device.h"
#include "daemon/objects/object.h"

typedef struct {
    const device *device;
    uint64_t stamp, ignored_stamp;
} census;

/* With NULL, it is of every device. */
census census_start(const device *d);
/* One that leaves out what an earlier one has met, as long as only others like it have been taken since. */
census census_without(const census *earlier);
/* The size of the buffers that the object keeps alive, and that this census has not met yet. */
size_t census_count(const census *c, const object *o);

#endif
