/* The flags of the rows in table.def. libtensord reads that table too, so this file includes nothing. */
#ifndef DAEMON_OPS_FLAGS_H
#define DAEMON_OPS_FLAGS_H

enum {
    OP_TENSORFLOW = 1 << 0,     /* The op is one of tf.raw_ops. Its tensors are on one device, where its jobs run. */
    OP_MUTATES = 1 << 1,        /* The op can change what other connections see. */
    OP_OPENS = 1 << 2,          /* The op mutates only if it creates something under a name. */
    OP_READS = 1 << 3,          /* The op at most consumes from a container, so it holds up no later request. */
    OP_WAITS = 1 << 4,          /* With timeout_ms, the op waits for another client instead of failing. */
    OP_WAITS_FOR_ROOM = 1 << 5, /* With timeout_ms, the op waits for free memory instead of failing. */
    /* A request whose reply was lost with the daemon may be sent again: what it changes is undone without its
     * acknowledgement, or is the same the second time. */
    OP_REPEATABLE = 1 << 6,
    OP_BRINGS_VIEW = 1 << 7, /* The reply may bring a view of the output along, which saves a Fetch. */
};

#endif
