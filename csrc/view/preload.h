/* Asking the processor for memory that is about to be used. These are hints, and never fail. */
#ifndef DLS_PRELOAD_H
#define DLS_PRELOAD_H

#include "view/view.h"

enum {
    DLS_CACHE_LINE = 64,
    DLS_PRELOAD_BURST = 16,   /* records whose memory is asked for together */
    DLS_PRELOAD_BYTES = 1024, /* past this, the processor sees the pattern for itself */
};

static inline void dls_preload(const uint8_t *bytes, uint64_t size)
{
    const uint8_t *end = bytes + dls_min(size, DLS_PRELOAD_BYTES);
    for (bytes -= (uintptr_t)bytes % DLS_CACHE_LINE; bytes < end; bytes += DLS_CACHE_LINE)
        __builtin_prefetch(bytes, 0, 2);
}

/* Asks for the first burst of these records, or just for the tables that lead to them. */
void dls_preload_records(const dls_view *view, const int64_t *indices, uint64_t count,
                         bool only_tables);

#endif
