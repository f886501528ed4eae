/* Trees of processes, whose tickets end soon after the last of their processes does.
 *
 * A tree is the members that have one number. A member is a descriptor that a client has passed in: a pidfd, or the
 * reading end of a pipe whose writing end the processes inherit. Unlike a pid, these mean the same in every container,
 * and the service manager can keep them through a restart. */
#ifndef DAEMON_SESSION_TREES_H
#define DAEMON_SESSION_TREES_H

#include "daemon/registry/registry.h"

enum { TREES_MAX_MEMBERS = 1024, TREE_DIGITS = 10 /* In hexadecimal. */ };
#define TREE_MAX ((INT64_C(1) << 4 * TREE_DIGITS) - 1)

typedef struct {
    registry *registry;
    uv_loop_t *loop;
    struct tree_member *members[TREES_MAX_MEMBERS];
    size_t end; /* No member is at or past this place. */
} trees;

/* Takes over the members that an earlier daemon stored. */
void trees_recover(trees *all);
/* The loop must run again. */
void trees_close(trees *all);
/* Notes that the tree is not idle, and returns whether any of its processes is being watched. */
bool trees_use(trees *all, uint64_t tree);
/* With a key of 0, this asks for any member that has been watched. */
bool trees_has_member(const trees *all, uint64_t tree, uint64_t key);
/* Gives a socket for a client to send a new member through. The caller owns the socket, even after a failure. Trees
 * that have been idle for idle_ms make way. */
td_code trees_await_member(int *socket, trees *all, uint64_t tree, uint64_t key, uint64_t idle_ms, td_status *st);
/* How the id of each of the tree's tickets starts. */
const char *tree_ticket_prefix(char out[TREE_DIGITS + 2], uint64_t tree);

#endif
