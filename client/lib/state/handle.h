/* Handles: the outputs of requests, and what the daemon said about them. */
#ifndef TD_HANDLE_H
#define TD_HANDLE_H

#include "client/lib/api/bundle.h"
#include "client/lib/base/description.h"
#include "client/lib/state/client.h"

struct td_handle {
    td_client *client;
    uint64_t number;
    size_t refs;         /* The user's, and one for each request that is about to use it or may yet move it. */
    size_t n_users;      /* Issued requests that would need it again after a restart. They delay no release. */
    uint64_t last_use;   /* The position of the last of those. */
    td_request *request; /* That makes it, for as long as that request exists. */
    size_t index;        /* Among that request's outputs. */
    td_description *description;
    td_contents *contents; /* Of a bundle that is not empty. */
    td_handle *view;       /* See offer.h. */
    td_failure *failure;
    bool moved;   /* Into some request. Only the daemon can say whether it is still good. */
    bool opened;  /* As a draft. */
    bool revoked; /* Its failure is not one that the daemon knows of, so no request may use it. */
    bool stale;   /* It is a view or a draft of an earlier connection. */
    bool gone;    /* The daemon does not have it, or must keep it: no release is sent. */
    LIST_ENTRY(td_handle) link;
};

/* NULL if memory ran out. */
td_handle *td_handle_new(td_request *r, size_t index, uint64_t number);
void td_handle_unref(td_handle *h);
/* Ends one of n_users. */
void td_handle_unuse(td_handle *h);
/* Whether the daemon has it, or has had it in place of a value that is lost. */
static inline bool td_handle_is_in_daemon(const td_handle *h) {
    return h->refs > 0 && !h->gone && h->number > h->client->last_lost_handle;
}
/* Borrows the failure. An earlier one stands. */
void td_handle_revoke(td_handle *h, td_failure *failure);
/* Fails if the daemon cannot be asked about the handle: it was revoked, or lost in a fork. */
td_code td_handle_check(const td_handle *h, td_status *st);
/* Waits for its request. On success it has a description. */
td_code td_handle_wait(td_handle *h, td_status *st);

#endif
