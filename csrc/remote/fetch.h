/* Fetching parts of remote objects, into the cache or for the caller. One thread of each process
 * does it for all the others. A fork is safe at any moment: the child starts with nothing to do. */
#ifndef DLS_FETCH_H
#define DLS_FETCH_H

#include "remote/session.h"

typedef enum {
    DLS_THROUGH_CACHE, /* what the cache has, or another process is bringing, is not fetched */
    DLS_INTO_CACHE,    /* all is fetched */
    DLS_PAST_CACHE,
} dls_route;

/* Whole pages, unless it goes past the cache. What lies beyond the object's end comes as zeros. */
typedef struct {
    dls_remote_object *object;
    uint64_t offset, size;
    uint8_t *out; /* may be NULL */
    dls_route route;
} dls_piece;

/* Returns when all are there, or the first has failed for good. */
bool dls_fetch(const dls_piece *pieces, uint64_t count) DLS_CHECKED;

/* What a thread fetches for. Without one it is a reader who is waiting. */
typedef struct dls_purpose {
    const atomic_bool *cancelled; /* may be NULL */
    /* For reading ahead, from 1: the lowest goes first, after the readers. */
    uint64_t turn;
    /* The bytes that the cache may take in before these are used. */
    uint64_t keep;
    /* Failures go unreported, so after the first no more is tried. */
    bool is_hint, has_failed;
    /* If set, a read that would have to wait fails instead, and lists what it lacks here. */
    struct dls_ranges *lacking;
    bool has_lacked;
    struct dls_purpose *outer;
} dls_purpose;

/* `DLS_CLEANUP(dls_purpose_end) dls_purpose own = {...}; dls_purpose_begin(&own);` */
void dls_purpose_begin(dls_purpose *own);
void dls_purpose_end(dls_purpose *own);
dls_purpose *dls_purpose_now(void);

/* How a read fails that would have to wait. Returns false. */
static inline bool dls_purpose_put_off(dls_purpose *purpose)
{
    purpose->has_lacked = true;
    return dls_fail_remote(EAGAIN, "the bytes have not been fetched");
}

/* The program's part. Set it before the first fetch. */
extern struct dls_fetch_hooks {
    /* Gives an object a new address, on a thread of a pool. `was_refused`: the last one was. */
    bool (*sign)(const dls_remote_object *object, bool was_refused, dls_signed *address);
    /* Around and during a wait, on any thread: when a pool can start none, its work runs on one of
     * the program's. These may be NULL. */
    void *(*begin_wait)(void);
    bool (*is_interrupted)(void);
    void (*end_wait)(void *begun);
} dls_fetch_hooks;

#endif
