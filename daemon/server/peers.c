#include "daemon/server/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

struct credentials {
    table_entry entry;
    uint64_t origin;
    bool in_use; /* Only during a sweep. */
    bool groups_known;
    struct ucred ids;
    size_t n_groups;
    gid_t groups[];
};

static bool contains(const id_list *ids, id_t id) {
    for (size_t i = 0; i < ids->n; i++)
        if (ids->ids[i] == id)
            return true;
    return false;
}

static bool is_read_only(const credentials *who, const config *rules) {
    bool listed = contains(&rules->read_only_users, who->ids.uid) || contains(&rules->read_only_groups, who->ids.gid) ||
                  (!who->groups_known && rules->read_only_groups.n);
    for (size_t i = 0; !listed && i < who->n_groups; i++)
        listed = contains(&rules->read_only_groups, who->groups[i]);
    return listed;
}

static td_code fail_unknown(td_status *st) {
    return td_fail(st, TD_PERMISSION_DENIED, "cannot tell who has connected: %s", strerror(errno));
}

static td_code read_credentials(credentials *who, int fd, td_status *st) {
    socklen_t groups_bytes = (socklen_t)(who->n_groups * sizeof(gid_t));
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who->ids, &(socklen_t){sizeof who->ids}) < 0 ||
        (groups_bytes && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, who->groups, &groups_bytes) < 0))
        return fail_unknown(st);
    return TD_OK;
}

td_code peers_identify(credentials **out, session_peer *peer, const config *rules, int fd, td_status *st) {
    socklen_t groups_bytes = 0;
    /* Some sandboxes do not tell groups, which matters only if a rule names one. */
    const bool groups_known = getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_bytes) == 0 || errno == ERANGE;
    if (!groups_known && rules->read_only_groups.n)
        return fail_unknown(st);
    credentials *who = calloc(1, sizeof *who + groups_bytes);
    if (!who)
        return td_fail_memory(st, "a connection");
    who->groups_known = groups_known;
    who->n_groups = groups_bytes / sizeof(gid_t);
    if (read_credentials(who, fd, st) != TD_OK) {
        free(who);
        return TD_PERMISSION_DENIED;
    }
    *peer = (session_peer){.pid = who->ids.pid, .uid = who->ids.uid, .read_only = is_read_only(who, rules)};
    *out = who;
    return TD_OK;
}

static credentials *find(const peers *p, const session *s) {
    table_entry *entry = table_find(&p->by_origin, &s->origin, sizeof s->origin);
    return entry ? container_of(entry, credentials, entry) : NULL;
}

static void forget_unused(peers *p) {
    table_for_each(entry, &p->by_origin) {
        credentials *who = container_of(entry, credentials, entry);
        if (who->in_use) {
            who->in_use = false;
        } else {
            table_remove(&p->by_origin, entry);
            free(who);
        }
    }
}

/* The credentials of origins that have gone are swept once the table has doubled. */
static void sweep(peers *p, const service *owner) {
    enum { SLACK = 64 };
    if (table_count(&p->by_origin) < p->sweep_at)
        return;
    size_t n_sessions = 0;
    list_for_each(node, &owner->sessions) {
        credentials *who = find(p, container_of(node, session, service_link));
        if (who)
            who->in_use = true;
        n_sessions++;
    }
    forget_unused(p);
    p->sweep_at = 2 * n_sessions + SLACK;
}

void peers_remember(peers *p, credentials *who, const session *s) {
    sweep(p, s->service);
    who->origin = s->origin;
    if (!table_add(&p->by_origin, &who->entry, &who->origin, sizeof who->origin))
        free(who);
}

void peers_review(peers *p, service *owner) {
    list_for_each(node, &owner->sessions) {
        session *s = container_of(node, session, service_link);
        const credentials *who = find(p, s);
        /* If there was no memory to remember the session's groups, it may be in any. */
        const bool read_only = is_read_only(who ? who : &(credentials){.ids.uid = s->peer.uid}, owner->config);
        if (read_only != s->peer.read_only)
            log_debug("%s may now %s", s->title, read_only ? "only read" : "write");
        session_set_read_only(s, read_only);
    }
}

void peers_deinit(peers *p) { forget_unused(p); }
