/* Tickets, and the trees of processes that they can end with. */
#include "client/lib/api/api.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static td_code keep_socket(void *out, const Tensord__Reply *reply, int *fd, td_status *st) {
    if (reply->n_descriptors && *fd < 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "this process has run out of file descriptors (see ulimit -n)");
    *(int *)out = *fd;
    *fd = -1;
    return TD_OK;
}

/* The daemon answers with a byte once it is watching the descriptor. */
static bool hand_over(int socket, int fd) {
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    const struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                                   .msg_iovlen = 1,
                                   .msg_control = control,
                                   .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    if (sendmsg(socket, &message, MSG_NOSIGNAL) != 1)
        return false;
    while (poll(&(struct pollfd){socket, POLLIN, 0}, 1, TD_INTERRUPT_CHECK_MS) != 1)
        if (td_interrupt_check && td_interrupt_check())
            return false;
    return read(socket, &(char){0}, 1) == 1;
}

td_code td_tree_watch(td_client *client, int64_t tree, int64_t key, int fd, td_status *st) {
    int socket = -1;
    td_request *r = td_request_new(client, "WatchTree");
    td_request_add_int(r, "tree", tree);
    td_request_add_int(r, "member", key);
    td_request_set_hook(r, keep_socket, &socket);
    const td_code code = td_request_run(r, NULL, 0, st);
    if (socket < 0)
        return code;
    const bool is_watched = hand_over(socket, fd);
    close(socket);
    if (!is_watched)
        return td_fail(st, TD_UNAVAILABLE, "the daemon did not take a process's descriptor");
    return code;
}

static td_code read_ticket(void *out, const Tensord__Reply *reply, td_status *st) {
    td_ticket *ticket = out;
    if (reply->ticket.len == 0 || reply->ticket.len >= sizeof ticket->text)
        return td_fail(st, TD_INTERNAL, "the daemon gave a ticket of %zu bytes", reply->ticket.len);
    snprintf(ticket->text, sizeof ticket->text, "%.*s", (int)reply->ticket.len, (const char *)reply->ticket.data);
    return TD_OK;
}

td_code td_tree_export(td_ticket *out, td_handle *handle, int64_t tree, td_status *st) {
    td_request *r = td_request_new(handle->client, "Export");
    td_request_add_handle(r, "value", handle);
    if (tree)
        td_request_add_int(r, "tree", tree);
    return td_request_read(r, read_ticket, out, st);
}

td_code td_export(td_ticket *out, td_handle *handle, td_status *st) { return td_tree_export(out, handle, 0, st); }
