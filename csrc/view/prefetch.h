/* Getting records into the page cache, or the cache of remote pages, before they are read. It is
 * all a hint: nothing here reports a failure to read, because the reader that follows meets the
 * same one. */
#ifndef DLS_PREFETCH_H
#define DLS_PREFETCH_H

#include "base/pool.h"
#include "view/view.h"

enum {
    /* Reads that each need the one before: a search among lengths, and then an entry, a frame, a
     * head, a grid, the ends of chunks, and the chunks. */
    DLS_MOST_PASSES = 24
};

/* The records of a list that its reader has fetched: as many as a remote view's cache can be
 * trusted to hold until they are read. It begins as zeros. */
typedef struct {
    uint64_t end, misses, repeats;
} dls_fetched;

/* Whether to fetch from `at` on before reading it. If so, the span now begins there. */
bool dls_fetched_renew(dls_fetched *span, const dls_view *view, uint64_t at);

/* Fetches the missing records of the first span together, and returns how many bytes that took.
 * Passes over the payloads of records larger than `largest`. Costs next to nothing while data is
 * cached. */
uint64_t dls_prefetch_now(dls_view *view, const int64_t *indices, uint64_t count, uint64_t largest);

/* Before one record of a remote view is read: fetches it, and reads ahead of a scan. */
void dls_prefetch_one(dls_view *view, uint64_t index);
/* Fetches just the records' entries in the index. */
void dls_prefetch_entries(const dls_view *view, const int64_t *indices, uint64_t count);

typedef struct {
    dls_work work;
    dls_view *view;
    int64_t *indices;
    uint64_t count, turn, keep;
    atomic_bool is_cancelled;
    _Atomic uint64_t bytes_read;
    _Atomic uint32_t references;
} dls_ticket;

/* The same in the background, where tickets are begun first in, first out. `keep` is as for a
 * dls_purpose. */
dls_ticket *dls_prefetch_start(dls_view *view, const int64_t *indices, uint64_t count,
                               uint64_t keep) DLS_CHECKED;
/* The reads go on without the ticket. */
void dls_ticket_release(dls_ticket *ticket);

#endif
