/* The registry's records in the journal: saved.c writes them, and recover.c reads them. Without a journal, saving does
 * nothing. An object is saved when a name, or a saved array or queue, first refers to it.
 *
 *   lost      -
 *   tensor    dtype, shape, buffer or 0, offset, and for strings the offset of their bytes
 *   bundle    for each entry: key, and then a tensor, or 0 and a text
 *   array     flags, maker, dtype, size as made, clear_after_reads, writers, keep_last, element shape as made,
 *             element shape, first, size, split_size + 1
 *   slot      array, index, tensor or 0, writes, reads, is_open, and for each part its rank and tensor; in an array
 *             without writers, the one part of rank 0 is the float32 sum of 16-bit floats
 *   gradient  array, gradient array, source
 *   queue     flags, maker, capacity
 *   item      queue, number, value
 *   name      flags, name, value, version, published_ms, expires_ms
 *   versions  a number above every version so far
 *   handle    session, family, pid, uid, number, value
 *
 * A shape is its rank + 1, and each size + 1. */
#ifndef DAEMON_REGISTRY_SAVED_H
#define DAEMON_REGISTRY_SAVED_H

#include "daemon/registry/handle.h"
#include "daemon/registry/registry.h"

enum {
    SAVED_EPHEMERAL = 1 << 0,
    SAVED_CLOSED = 1 << 1,
    SAVED_DYNAMIC_SIZE = 1 << 2,
    SAVED_AGGREGATE = 1 << 3,
    SAVED_IDENTICAL_SHAPES = 1 << 4,
    SAVED_FORGETS = 1 << 5,
    SAVED_GROWS = 1 << 6,
    SAVED_GRADIENT = 1 << 7,
    SAVED_ON_HOST = 1 << 8,
};
enum { SAVED_WEAK = 1 << 0, SAVED_HIDDEN = 1 << 1 };

void save_name(name_entry *e);
/* After the change has been made to a saved target. */
void save_change(const change *what);
/* For an array that is not saved yet. No request may be adding in place to it, or to a gradient that is not saved. */
void save_array(array *a);
/* A model's records can outgrow the room that the journal keeps for any request. */
td_code save_reserve_for_bundle(const object *o, td_status *st);
/* After tensor_move, once room has been reserved for it. */
td_code save_reserve_for_moves(size_t n_tensors, td_status *st);
void save_moved(tensor *t);
/* Undoes object_withdraw. */
void save_reinstated(object *o);
/* Does nothing unless the handle's object is saved. */
void save_handle(handle *h);

/* Gives the table for a client's handles, or fails. */
typedef td_code recovery_handles_fn(table **out, void *context, const saved_client *of, td_status *st);

/* Brings back all that the paused journal has, and turns it on. After a failure it stays paused, and unchanged. */
td_code registry_recover(registry *r, device *host, recovery_handles_fn *handles_of, void *context, td_status *st);

#endif
