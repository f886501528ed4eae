/* Who is at the other end of each connection, as the kernel saw it at connect(2), and so who may write. */
#include "daemon/server/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

static bool contains(const id_list *ids, id_t id) {
    for (size_t i = 0; i < ids->n; i++)
        if (ids->ids[i] == id)
            return true;
    return false;
}

/* A peer whose groups are unknown may be in any. */
bool peer_is_read_only(const session_peer *peer, const config *rules) {
    bool listed = contains(&rules->read_only_users, peer->uid) || (!peer->groups && rules->read_only_groups.n);
    for (size_t i = 0; !listed && peer->groups && i < peer->groups->n; i++)
        listed = contains(&rules->read_only_groups, peer->groups->ids[i]);
    return listed;
}

static td_code fail_unknown(td_status *st) {
    return td_fail(st, TD_PERMISSION_DENIED, "cannot tell who has connected: %s", strerror(errno));
}

td_code peer_identify(session_peer *out, const config *rules, int fd, td_status *st) {
    struct ucred ids;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &ids, &(socklen_t){sizeof ids}) < 0)
        return fail_unknown(st);
    *out = (session_peer){.pid = ids.pid, .uid = ids.uid};
    socklen_t size_bytes = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size_bytes) == 0 || errno == ERANGE) {
        if (!(out->groups = malloc(sizeof *out->groups + sizeof ids.gid + size_bytes)))
            return td_fail_memory(st, "a connection");
        *out->groups = (peer_groups){.refs = 1, .n = 1 + size_bytes / sizeof ids.gid};
        out->groups->ids[0] = ids.gid;
        if (size_bytes && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, out->groups->ids + 1, &size_bytes) < 0)
            return fail_unknown(st);
    } else if (rules->read_only_groups.n) { /* Some sandboxes do not tell groups, which matters only to such a rule. */
        return fail_unknown(st);
    }
    out->read_only = peer_is_read_only(out, rules);
    return TD_OK;
}

void peer_release(const session_peer *peer) {
    if (peer->groups && --peer->groups->refs == 0)
        free(peer->groups);
}
