/* Requests. arguments.c builds them, and request.c takes them from there. */
#ifndef TD_REQUEST_H
#define TD_REQUEST_H

#include "client/lib/state/client.h"
#include "proto/tensord.pb-c.h"

#include <stdalign.h>
#include <string.h>

/* A request that is being worked on whenever the daemon dies may be the cause, and must not keep it down for ever. */
enum { TD_MAX_CRASHES = 5 };

typedef struct td_argument {
    Tensord__Argument wire;
    td_handle *handle; /* A reference to the handle or draft that it names, if any. */
    td_draft *draft;   /* Kept in case its bytes have to go to another daemon. */
    bool moves;
    struct td_argument *next;
} td_argument;

/* What a request needs until it can no longer be repeated. Until it is submitted, this needs no lock. */
typedef struct {
    ProtobufCBinaryData op;
    td_argument *first, **last;
    size_t n_arguments, n_moves;
    Tensord__Argument *timeout; /* "timeout_ms", if it is among them. */
    bool lent;         /* The handles that are not moved count it among their n_users, in place of a reference. */
    size_t wire_bytes; /* At least the size of the arguments in a frame. */
    td_arena arena;
    alignas(max_align_t) char storage[880]; /* Enough for most ops. */
} td_arguments;

/* Sees each frame of a successful reply, with the lock held. It may take *fd, which is -1 if none came, by setting it
 * to -1. Its failure becomes the request's. */
typedef td_code td_reply_hook(void *context, const Tensord__Reply *reply, int *fd, td_status *st);

struct td_request {
    td_client *client;
    enum { TD_REQUEST_BUILDING, TD_REQUEST_PENDING, TD_REQUEST_ENDED } state;
    bool provisional;  /* It has ended, and the daemon awaits an acknowledgement or a cancel. */
    bool acknowledged; /* The acknowledgement is queued, and ends at `position`. */
    bool seen;         /* The user may know that it has ended, or what it gave, so it cannot be begun again. */
    bool independent;
    bool ends_with_connection; /* It means nothing to a later connection. */
    bool is_held, skips_resend_queue;
    bool cancelled;
    bool abandoned;           /* The user has freed it, so it goes when it ends. */
    bool is_flushed_on_close; /* Abandoned, but its effect would outlast the connection, so closing waits for it. */
    td_arguments *arguments;
    td_failure *failure;
    td_reply_hook *hook;
    void *hook_context;
    td_stream *frames; /* If not NULL, this collects the frames of a successful reply. */

    uint64_t id, first_output;
    uint64_t view;     /* The number of the view that may come with its output, or 0. */
    uint64_t position; /* Of the end of its frame, or later of its acknowledgement, in the bytes sent. */
    uint64_t number;
    int64_t deadline; /* Of its timeout, if it has one. */
    int64_t expiry;   /* When the backlog gives it up. */
    unsigned n_crashes;
    td_request *step; /* In the backlog: what is being done to upload its drafts. */
    td_request *next_pending;
    TAILQ_ENTRY(td_request) link; /* Among the issued requests, or in the backlog. */
    td_handle **handles;          /* Its outputs, each NULL once released. */
    size_t n_outputs, n_described;
    td_handle *few_handles[3];
};

/* Accepts a NULL request. Needs no lock. */
static inline void td_request_set_hook(td_request *r, td_reply_hook *hook, void *context) {
    if (r) {
        r->hook = hook;
        r->hook_context = context;
    }
}

/* For a request that still has its arguments. */
static inline bool td_request_has_op(const td_request *r, const char *name) {
    const ProtobufCBinaryData op = r->arguments->op;
    return op.len == strlen(name) && memcmp(op.data, name, op.len) == 0;
}

/* td_request_new, for a caller that holds the lock. */
td_request *td_request_make(td_client *c, const char *op);
/* Adds nothing for NULL. Needs no lock. */
void td_request_add_string(td_request *r, const char *name, const char *text);
/* Makes the submission fail, unless it already will. Needs no lock. */
void td_request_spoil(td_request *r, const td_status *problem);
/* td_request_add_draft for a draft that no forked child writes, which is never copied. Takes the lock itself. */
void td_request_give_draft(td_request *r, const char *name, td_draft *draft, td_dtype dtype, const int64_t *shape,
                           size_t rank);
/* Names a handle that the caller keeps until the request has been issued. Needs no lock. */
void td_request_add_unheld(td_request *r, const char *name, const td_handle *handle);
/* Lets the releases of the inputs follow their request at once, which is what allows forwarding in a pipeline. */
void td_arguments_lend(td_arguments *arguments, uint64_t position);
/* Undoes that, even for inputs that have been released since. */
void td_arguments_reclaim(td_arguments *arguments);
/* Drops the arguments and their references. */
void td_request_drop_arguments(td_request *r);

/* Fails only if the reply makes no sense, which must end the connection. */
td_code td_request_take_reply(td_request *r, const Tensord__Reply *reply, int *fd, td_status *st);
/* td_request_submit and td_request_free, for a caller that holds the lock. The outputs are in r->handles. */
td_code td_request_start(td_request *r, size_t n_outputs, td_status *st);
void td_request_abandon(td_request *r);
bool td_request_has_ended(const void *request);
/* Whether the socket has taken all of its frame, or of its acknowledgement. */
bool td_request_is_sent(const td_request *r);
/* Whether running it twice could differ from running it once. */
bool td_request_is_unrepeatable(const td_request *r);

/* Queues the frame of a pending request, which leaves the backlog. */
td_code td_request_issue(td_request *r, td_status *st);
/* Makes it as it was before that. */
void td_request_rewind(td_request *r);
void td_request_drop_step(td_request *r);
/* Ends a pending request. Takes the failure, which is NULL for success. */
void td_request_end(td_request *r, td_failure *failure);
/* Makes a provisional outcome final, or with a failure, which it takes, undoes it. */
void td_request_settle(td_request *r, td_failure *failure);

/* The rest take the lock themselves, and like td_request_run they accept NULL and free the request. */

/* Also gives the reply's number, unless `number` is NULL. At the deadline, cancels the request without awaiting the
 * daemon's word. */
td_code td_request_run_until(td_request *r, td_handle **outputs, size_t n_outputs, uint64_t *number, int64_t deadline,
                             td_status *st);
/* Runs a verb with no outputs, and then shows each frame of its reply to `read`, without the lock. */
td_code td_request_read(td_request *r, td_code (*read)(void *context, const Tensord__Reply *reply, td_status *st),
                        void *context, int64_t deadline, td_status *st);

#endif
