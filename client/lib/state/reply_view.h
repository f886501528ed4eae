/* Views that the daemon offers with a reply. The tensor's handle keeps its view until it is released or moved, so
 * reading the tensor needs no request, however often. */
#ifndef TD_REPLY_VIEW_H
#define TD_REPLY_VIEW_H

#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"

/* Whether a request with one output is one whose caller waits, and then usually reads the result. */
bool td_reply_view_is_wanted(const td_request *r);
/* Takes the view that came with the request's output. */
void td_reply_view_accept(td_request *r, const Tensord__Value *value);
/* A new reference to the tensor's view, or NULL if it has none that is good on this connection. */
td_handle *td_reply_view_borrow(td_handle *tensor);
/* For a tensor that has a view. Returns whether that is still being read, and so keeps the memory in any case. */
bool td_reply_view_drop(td_handle *tensor);

#endif
