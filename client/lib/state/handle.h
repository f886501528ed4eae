/* Handles: the outputs of requests, and what the daemon said about them. */
#ifndef TD_HANDLE_H
#define TD_HANDLE_H

#include "client/lib/base/contents.h"
#include "client/lib/state/client.h"

struct td_handle {
    td_client *client;
    uint64_t number;
    size_t refs;         /* The user's, and one for each request that is about to use the handle or may yet move it. */
    size_t n_users;      /* Issued requests that would need the handle again after a restart. They delay no release. */
    uint64_t last_use;   /* The position of the last of those requests. */
    td_request *request; /* The one that makes the handle, for as long as that request exists. */
    size_t index;        /* Among that request's outputs. */
    const char *op;      /* That request's. */
    td_description *description;
    td_contents *contents; /* Of a bundle that is not empty. */
    td_handle *reply_view; /* A view that came with the reply, so that reading the tensor needs no request. */
    td_failure *failure;
    bool is_moved;   /* A request has moved the handle. Only the daemon can say whether it is still good. */
    bool is_opened;  /* A td_draft has been made of the handle. */
    bool is_revoked; /* The daemon does not know of the failure, so no request may use the handle. */
    bool is_stale;   /* The handle is a view or a draft of an earlier connection. */
    bool is_gone;    /* The daemon does not have the handle, or must keep it, so no release is sent. */
    LIST_ENTRY(td_handle) link;
};

/* NULL if memory ran out. */
td_handle *td_handle_new(td_request *r, size_t index, uint64_t number);
/* Accepts NULL. */
void td_handle_unref(td_handle *h);
/* Ends one of n_users. */
void td_handle_unuse(td_handle *h);
/* Whether the handle has a description or a failure. */
bool td_handle_is_resolved(const void *handle);
/* Whether the daemon has the handle, or has it in place of a value that is lost. */
static inline bool td_handle_is_in_daemon(const td_handle *h) {
    return h->refs > 0 && !h->is_gone && h->number > h->client->forks.last_lost_handle;
}
static inline bool td_handle_is_inherited(const td_handle *h) {
    return h->number <= h->client->forks.last_inherited_handle;
}
/* Fails if the daemon cannot be asked about the handle: it was revoked, or lost in a fork. */
td_code td_handle_check(const td_handle *h, td_status *st);

/* Takes the view that came with a request's one output. The tensor keeps it until it is released or moved. */
void td_reply_view_accept(td_request *r, const Tensord__Value *value);
/* A new reference to the tensor's reply view, or NULL if it has none that is good on this connection. */
td_handle *td_reply_view_borrow(td_handle *tensor);
/* Returns whether the tensor had a reply view that is still being read, and so keeps the memory in any case. */
bool td_reply_view_drop(td_handle *tensor);

#endif
