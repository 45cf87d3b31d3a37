#include "batch/rows.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "view/preload.h"

void dls_rows_copy(dls_rows rows, uint8_t *out)
{
    for (uint64_t i = 0; i < rows.count; i++, out += rows.size)
        if (rows.size == sizeof(uint64_t)) /* labels, which would not repay a call */
            memcpy(out, rows.fields[i], sizeof(uint64_t));
        else
            memcpy(out, rows.fields[i], rows.size);
}

#ifdef __SSE2__

enum {
    VECTOR = sizeof(__m128i),
    SHORTEST_STREAMED = 256,
    FURTHEST_AHEAD = 4096
};

static inline void stream(const uint8_t *from, uint64_t size, uint8_t *to)
{
    for (uint64_t at = 0; at < size; at += VECTOR)
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
}

void dls_rows_stream(dls_rows rows, uint8_t *out)
{
    if (rows.size < SHORTEST_STREAMED || (rows.size | (uintptr_t)out) % VECTOR) {
        dls_rows_copy(rows, out);
        return;
    }
    uint64_t ahead = dls_min(rows.size, FURTHEST_AHEAD);
    for (uint64_t i = 0; i < rows.count; i++, out += rows.size) {
        const uint8_t *row = rows.fields[i];
        const uint8_t *next = rows.fields[dls_min(i + 1, rows.count - 1)];
        uint64_t at = 0;
        /* A line asked for with each line copied keeps the memory busy from row to row. */
        for (; at + DLS_CACHE_LINE <= rows.size; at += DLS_CACHE_LINE) {
            uint64_t later = at + ahead;
            __builtin_prefetch(later < rows.size ? row + later : next + (later - rows.size), 0, 2);
            stream(row + at, DLS_CACHE_LINE, out + at);
        }
        stream(row + at, rows.size - at, out + at);
    }
}

void dls_rows_flush(void)
{
    _mm_sfence();
}

#else

void dls_rows_stream(dls_rows rows, uint8_t *out)
{
    dls_rows_copy(rows, out);
}

void dls_rows_flush(void)
{
}

#endif
