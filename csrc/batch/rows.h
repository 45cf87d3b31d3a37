/* Copying one field of a record into its row of a batch, while asking for a later record's. */
#ifndef DLS_ROWS_H
#define DLS_ROWS_H

#include <string.h>

#include "base/stream.h"
#include "view/preload.h"

enum {
    DLS_BYTES_AHEAD = 6 << 10 /* of the copying; more than memory delivers during one miss */
};

typedef struct {
    const uint8_t *field, *later;
    uint64_t size;
} dls_row;

static inline void dls_row_copy(dls_row row, uint8_t *out)
{
    if (row.size == sizeof(uint64_t)) { /* labels, which would not repay a call */
        __builtin_prefetch(row.later, 0, 2);
        __builtin_prefetch(out + 4UL * DLS_CACHE_LINE, 1); /* a store that misses holds up others */
        memcpy(out, row.field, sizeof(uint64_t));
    } else {
        dls_preload(row.later, row.size);
        memcpy(out, row.field, row.size);
    }
}

/* For a row that another thread will use, after dls_stream_flush. */
static inline void dls_row_stream(dls_row row, uint8_t *out)
{
    if (row.size < 4UL * DLS_CACHE_LINE || !dls_can_stream(row.size, out)) {
        dls_row_copy(row, out);
        return;
    }
    uint64_t at = 0, own = row.size - dls_min(row.size, DLS_BYTES_AHEAD);
    /* A line asked for with each line copied keeps the memory busy from row to row. */
    for (; at + DLS_CACHE_LINE <= row.size; at += DLS_CACHE_LINE) {
        __builtin_prefetch(at < own ? row.field + at + DLS_BYTES_AHEAD : row.later + (at - own), 0,
                           2);
        dls_stream(row.field + at, DLS_CACHE_LINE, out + at);
    }
    dls_preload(row.later + (at - own), row.size - at);
    dls_stream(row.field + at, row.size - at, out + at);
}

#endif
