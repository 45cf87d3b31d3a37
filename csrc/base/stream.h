/* Writing past the cache, for memory that another thread will use, and not soon: the old contents
 * need not be fetched, and the model's data is not pushed out. */
#ifndef DLS_STREAM_H
#define DLS_STREAM_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

static inline bool dls_can_stream(uint64_t size, const uint8_t *to)
{
    return (size | (uintptr_t)to) % sizeof(__m128i) == 0;
}

/* Only where dls_can_stream. No other thread may read it before dls_stream_flush. */
static inline void dls_stream(const uint8_t *from, uint64_t size, uint8_t *to)
{
    for (uint64_t at = 0; at < size; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
}

#define dls_stream_flush _mm_sfence

#else

#define dls_can_stream(size, to) false
#define dls_stream(from, size, to) ((void)memcpy(to, from, size))
#define dls_stream_flush() ((void)0)

#endif

#endif
