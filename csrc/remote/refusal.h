/* Why a GET brought less than was asked for, in words that hold no secret. */
#ifndef DLS_REFUSAL_H
#define DLS_REFUSAL_H

#include "remote/http.h"

/* Sets the error, and returns whether the cause may pass. */
bool dls_refusal_describe(const dls_get *get, const char *name);

/* Whether it speaks of a connection or a busy server, rather than of the object or the access. */
static inline bool dls_error_may_pass(const dls_error *error)
{
    return error->kind == DLS_REMOTE &&
           (error->number == ETIMEDOUT || error->number == ECONNREFUSED ||
            error->number == ECONNRESET || error->number == EBUSY);
}

#endif
