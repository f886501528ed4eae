/* Tickets that end with a tree of processes. docs/protocol.md explains them. These take the lock themselves. */
#ifndef TD_TREE_H
#define TD_TREE_H

#include "client/lib/tensord.h"

/* Has the daemon watch a pidfd or a pipe's reading end as a member of the tree, unless it has one with this key. */
td_code td_tree_watch(td_client *client, int64_t tree, int64_t key, int fd, td_status *st);
/* As td_export, which has a tree of 0. TD_FAILED_PRECONDITION if the daemon watches no member of the tree. */
td_code td_tree_export(td_ticket *out, td_handle *handle, int64_t tree, td_status *st);

#endif
