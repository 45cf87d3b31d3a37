/* Getting records into the page cache before they are read. It is all a hint: nothing here
 * reports a failure to read, because the reader that follows meets the same one. */
#ifndef DLS_PREFETCH_H
#define DLS_PREFETCH_H

#include "base/pool.h"
#include "view/view.h"

/* Fetches the records that are missing, all together, and returns how many bytes that took.
 * Passes over records larger than `largest`. Costs next to nothing while data is cached. */
uint64_t dls_prefetch_now(dls_view *view, const int64_t *indices, uint64_t count, uint64_t largest);

typedef struct {
    dls_work work;
    dls_view *view;
    int64_t *indices;
    uint64_t count;
    atomic_bool is_cancelled;
    _Atomic uint64_t bytes_read;
    _Atomic uint32_t references;
} dls_ticket;

/* The same in the background, where tickets are begun first in, first out. */
dls_ticket *dls_prefetch_start(dls_view *view, const int64_t *indices, uint64_t count) DLS_CHECKED;
/* The reads go on without the ticket. */
void dls_ticket_release(dls_ticket *ticket);

#endif
