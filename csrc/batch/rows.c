#include "batch/rows.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "view/preload.h"

enum {
    BYTES_AHEAD = 6 << 10, /* what the memory can deliver in the time of one miss, and more */
    MOST_ROWS_AHEAD = 16
};

static inline uint64_t rows_ahead(dls_rows rows)
{
    return dls_min(dls_min(BYTES_AHEAD / (rows.size + 1) + 1, MOST_ROWS_AHEAD), rows.count);
}

void dls_rows_copy(dls_rows rows, uint8_t *out)
{
    for (uint64_t i = 0, asked = 1; i < rows.count; i++, out += rows.size) {
        for (; asked < dls_min(i + MOST_ROWS_AHEAD, rows.count); asked++)
            dls_preload(rows.fields[asked], rows.size);
        if (rows.size == sizeof(uint64_t)) /* labels, which would not repay a call */
            memcpy(out, rows.fields[i], sizeof(uint64_t));
        else
            memcpy(out, rows.fields[i], rows.size);
    }
}

#ifdef __SSE2__

enum {
    VECTOR = sizeof(__m128i),
    SHORTEST_STREAMED = 256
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
    uint64_t ahead = rows_ahead(rows);
    for (uint64_t i = 0; i < ahead; i++)
        dls_preload(rows.fields[i], rows.size);
    for (uint64_t i = 0; i < rows.count; i++, out += rows.size) {
        const uint8_t *row = rows.fields[i];
        const uint8_t *next = rows.fields[dls_min(i + ahead, rows.count - 1)];
        uint64_t at = 0, own = rows.size > BYTES_AHEAD ? rows.size - BYTES_AHEAD : 0;
        /* A line asked for with each line copied keeps the memory busy from row to row. */
        for (; at + DLS_CACHE_LINE <= rows.size; at += DLS_CACHE_LINE) {
            __builtin_prefetch(at < own ? row + at + BYTES_AHEAD : next + (at - own), 0, 2);
            stream(row + at, DLS_CACHE_LINE, out + at);
        }
        dls_preload(next + (at - own), rows.size - at);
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
