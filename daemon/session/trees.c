#include "daemon/session/trees.h"

#include "daemon/base/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    GRACE_MS = 3000, /* For a process outside the tree to load what the last one inside has just sent it. */
    NAME_BYTES = 16,
    SHARE_OF_DESCRIPTORS = 8,
    LEAST_STORE_CAPACITY = 8192, /* A smaller store is left to the segments. */
};

typedef struct tree_member {
    trees *owner;
    size_t place;
    uint64_t tree, key; /* The key is the client's name for the descriptor, or 0 after a restart. */
    enum { MEMBER_AWAITED, MEMBER_LIVE, MEMBER_ENDED } state;
    int fd; /* While the member is awaited, the socket that is to bring its descriptor. */
    uv_poll_t poll;
    countdown *grace;
    uint64_t used_ms; /* When the member's tree last got a member or a ticket. */
} member;

const char *tree_ticket_prefix(char out[TREE_DIGITS + 2], uint64_t tree) {
    snprintf(out, TREE_DIGITS + 2, "%0*" PRIx64 ".", TREE_DIGITS, tree & TREE_MAX);
    return out;
}

static const char *stored_name(char out[NAME_BYTES], const member *m) {
    snprintf(out, NAME_BYTES, "t%010" PRIx64 "%03zx", m->tree & TREE_MAX, m->place % TREES_MAX_MEMBERS);
    return out;
}

static bool is_stored(const member *m) {
    return m->state != MEMBER_AWAITED && supervisor_has_store() && supervisor_store_capacity() >= LEAST_STORE_CAPACITY;
}

bool trees_has_member(const trees *all, uint64_t tree, uint64_t key) {
    for (size_t i = 0; i < all->end; i++) {
        const member *m = all->members[i];
        if (m && m->tree == tree && (key ? m->key == key && m->state == MEMBER_LIVE : m->state != MEMBER_AWAITED))
            return true;
    }
    return false;
}

bool trees_use(trees *all, uint64_t tree) {
    for (size_t i = 0; i < all->end; i++)
        if (all->members[i] && all->members[i]->tree == tree)
            all->members[i]->used_ms = uv_now(all->loop);
    return trees_has_member(all, tree, 0);
}

static void free_member(uv_handle_t *poll) { free(container_of((uv_poll_t *)poll, member, poll)); }

static void remove_member(member *m) {
    trees *all = m->owner;
    all->members[m->place] = NULL;
    while (all->end && !all->members[all->end - 1])
        all->end--;
    countdown_free(m->grace);
    uv_close((uv_handle_t *)&m->poll, free_member);
    close(m->fd);
}

static void forget_member(member *m) {
    if (is_stored(m))
        supervisor_forget(stored_name((char[NAME_BYTES]){0}, m));
    remove_member(m);
}

static void end_tickets(void *context) {
    const member *m = context; /* The member goes at the first pause, when the tickets already count as gone. */
    const text prefix = text_of(tree_ticket_prefix((char[TREE_DIGITS + 2]){0}, m->tree));
    const change what = {CHANGE_END_TICKETS, .takes_turns = true, .name = prefix};
    registry_commit(m->owner->registry, &what, &(uint64_t){0}, NULL);
}

/* The tickets go first, so that a crash cannot leave them without a member to end them. */
static void on_grace_ended(void *context) {
    member *m = context;
    m->owner->members[m->place] = NULL;
    if (!trees_has_member(m->owner, m->tree, 0))
        chore_run_cleanup(end_tickets, m);
    forget_member(m);
}

static void on_member_ended(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    member *m = container_of(poll, member, poll);
    uv_poll_stop(poll);
    m->state = MEMBER_ENDED;
    if (countdown_new(&m->grace, m->owner->loop, GRACE_MS, on_grace_ended, m, NULL) != TD_OK)
        on_grace_ended(m);
}

/* Takes the descriptor, even if it fails. */
static td_code add_member(member **out, member fields, td_status *st) {
    member *m = malloc(sizeof *m);
    fields.used_ms = uv_now(fields.owner->loop);
    if (m)
        *m = fields;
    const int error = m ? uv_poll_init(fields.owner->loop, &m->poll, fields.fd) : UV_ENOMEM;
    if (error) {
        free(m);
        close(fields.fd);
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot watch a process: %s", uv_strerror(error));
    }
    m->owner->members[m->place] = m;
    m->owner->end = m->place < m->owner->end ? m->owner->end : m->place + 1;
    *out = m;
    return TD_OK;
}

/* A pipe may carry data for somebody else, so only its hanging up counts. A pidfd becomes readable. */
static bool watch(member **out, member fields) {
    struct stat file;
    const bool is_pipe = fstat(fields.fd, &file) == 0 && S_ISFIFO(file.st_mode);
    fields.state = MEMBER_LIVE;
    if (add_member(out, fields, NULL) != TD_OK)
        return false;
    uv_poll_start(&(*out)->poll, is_pipe ? UV_DISCONNECT : UV_READABLE, on_member_ended);
    return true;
}

/* Returns -1 if no descriptor has come. The buffer has room for no more than one. */
static int receive_descriptor(int socket) {
    alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    const struct cmsghdr *header = recvmsg(socket, &message, MSG_CMSG_CLOEXEC) == 1 ? CMSG_FIRSTHDR(&message) : NULL;
    int fd = -1;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == sizeof control)
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}

/* The client gets a byte once its descriptor is watched and stored, and otherwise only the end of the socket. */
static void on_descriptor(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    member *awaited = container_of(poll, member, poll), *m = NULL;
    const member fields = {awaited->owner, awaited->place, awaited->tree, awaited->key,
                           .fd = receive_descriptor(awaited->fd)};
    trees_use(fields.owner, fields.tree); /* A tree's members must fall idle together. */
    if (fields.fd < 0 || !watch(&m, fields)) {
        remove_member(awaited);
        return;
    }
    if (!is_stored(m) || supervisor_store(m->fd, stored_name((char[NAME_BYTES]){0}, m), NULL) == TD_OK)
        (void)send(awaited->fd, "", 1, MSG_NOSIGNAL);
    else
        forget_member(m);
    uv_close((uv_handle_t *)poll, free_member); /* The awaited member's place has passed to the new member. */
    close(awaited->fd);
}

/* A tree that has been idle for this long has no ticket left. Its next Export is refused, and its client names the
 * members again. */
static void forget_idle_trees(trees *all, uint64_t idle_ms) {
    for (size_t i = 0; i < all->end; i++)
        if (all->members[i] && uv_now(all->loop) - all->members[i]->used_ms > idle_ms)
            forget_member(all->members[i]);
}

static td_code find_place(size_t *out, const trees *all, td_status *st) {
    struct rlimit descriptors;
    size_t most = TREES_MAX_MEMBERS;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0 && descriptors.rlim_cur / SHARE_OF_DESCRIPTORS < most)
        most = descriptors.rlim_cur / SHARE_OF_DESCRIPTORS;
    for (*out = 0; *out < most; ++*out)
        if (!all->members[*out])
            return TD_OK;
    return td_fail(st, TD_RESOURCE_EXHAUSTED, "the daemon watches its limit of %zu members of process trees", most);
}

td_code trees_await_member(int *socket, trees *all, uint64_t tree, uint64_t key, uint64_t idle_ms, td_status *st) {
    size_t place;
    int ends[2];
    forget_idle_trees(all, idle_ms);
    TD_TRY(find_place(&place, all, st));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the daemon cannot make a socket: %s", strerror(errno));
    *socket = ends[1];
    member *m;
    TD_TRY(add_member(&m, (member){all, place, tree, key, .fd = ends[0]}, st));
    uv_poll_start(&m->poll, UV_READABLE, on_descriptor);
    return TD_OK;
}

void trees_recover(trees *all) {
    const supervisor_file *files;
    for (size_t n = supervisor_stored(&files); n > 0; n--, files++) {
        if (files->name[0] != 't' || strlen(files->name) != 1 + TREE_DIGITS + 3)
            continue;
        const uint64_t number = strtoull(files->name + 1, NULL, 16);
        const member fields = {all, number % TREES_MAX_MEMBERS, number >> 12, .fd = files->fd};
        if (all->members[fields.place])
            close(fields.fd);
        else
            watch(&(member *){0}, fields);
    }
}

void trees_close(trees *all) {
    while (all->end)
        remove_member(all->members[all->end - 1]);
}
