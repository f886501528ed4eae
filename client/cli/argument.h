/* An op's arguments, from words such as value=@x and axis=0. Each parameter's type says how its value is read. */
#ifndef CLI_ARGUMENT_H
#define CLI_ARGUMENT_H

#include "client/cli/cli.h"

/* Adds the words after the op's name to the request. */
td_code argument_add_all(td_request *r, const invocation *in, const td_op *op, td_status *st);
/* Returns the text that was given for a parameter, or NULL. */
const char *argument_find(const invocation *in, const char *name);

#endif
